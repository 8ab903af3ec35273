package access

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// identifyTimeout is short, since a review can take the place of an answer that doesn't come.
	identifyTimeout = 5 * time.Second
	// crowdSize tokens of one service account are a crowd. Two are a token and its successor.
	crowdSize = 3
	maxCrowds = 4096
)

// boundExtras tell the bound tokens of a service account apart. RBAC doesn't read them.
var boundExtras = []string{
	"authentication.kubernetes.io/credential-id",
	"authentication.kubernetes.io/node-name", "authentication.kubernetes.io/node-uid",
	"authentication.kubernetes.io/pod-name", "authentication.kubernetes.io/pod-uid",
}

// ask gets one consumer's question answered, by whom its credential stands for if that is enough, and else by a review.
func (c *Checker) ask(ctx context.Context, entry *consumer, q Question, why cause) answer {
	// A renewal may rest on older answers, so that those which fall due together share one.
	maxAge := c.settings().ReadTTL
	if !why.isRead() {
		maxAge = min(c.settings().AuthorizationTTL, c.settings().RBACDecisionTTL) / 10
	}
	said, verdict := c.identify(ctx, entry, q, later(time.Now().Add(-maxAge), entry.health().DownSince))
	switch {
	case verdict == Unauthenticated:
		return answer{verdict: verdict}
	case verdict != Allowed:
	case isMaster(said):
		return answer{verdict: Allowed, isMaster: true, reviewed: said.At, accepted: said.At}
	case said.Username == entry.serviceAccount && c.IsRBACOnly(ctx):
		if got := c.askAsUser(ctx, said, q, why, maxAge); got.verdict == Allowed || got.verdict == Denied {
			return got
		}
	}
	return c.review(ctx, entry, q, why)
}

func (c *Checker) review(ctx context.Context, entry *consumer, q Question, why cause) answer {
	got := entry.reviewer.ask(ctx, q, why)
	if got.verdict == Allowed && c.opts.Rules().HasCredential {
		c.follow()
	}
	return got
}

// identify returns the cluster's word on a credential since a time. It is Unknown if that would spare no review.
func (c *Checker) identify(ctx context.Context, entry *consumer, q Question, since time.Time) (identity.Said, Verdict) {
	if q.Consumer.Impersonates || q.Prefix != "" || !c.opts.Premises.Holds(status.SameAnswers) {
		return identity.Said{}, Unknown
	}
	entry.identifying.Lock()
	defer entry.identifying.Unlock()
	said := c.opts.Names.Said(ctx, q.Consumer)
	switch {
	case !isMaster(said) && !c.isInCrowd(entry), time.Now().Before(entry.identifyAt):
		return said, Unknown
	case said.At.After(since):
		return said, Allowed
	}
	said, verdict := entry.reviewer.whoami(ctx, q.Consumer, identifyTimeout)
	if verdict == Unknown {
		entry.identifyAt = time.Now().Add(failureMemory)
	}
	return said, verdict
}

// isMaster reports whether the API server allows a user everything, before it asks any authorizer.
// An extra might narrow that, as OpenShift's scopes do.
func isMaster(said identity.Said) bool {
	return slices.Contains(said.Groups, "system:masters") && len(otherExtras(said)) == 0
}

func otherExtras(said identity.Said) map[string]authenticationv1.ExtraValue {
	extras := maps.Clone(said.Extra)
	maps.DeleteFunc(extras, func(key string, _ authenticationv1.ExtraValue) bool { return slices.Contains(boundExtras, key) })
	return extras
}

// askAsUser takes the answer from the account that all credentials of one user, groups and extras share.
// Its review goes on the credential of whoever needs it first.
func (c *Checker) askAsUser(ctx context.Context, said identity.Said, q Question, why cause, maxAge time.Duration) answer {
	key := fmt.Sprintf("user %q %q %q %q", said.Username, said.UID, slices.Sorted(slices.Values(said.Groups)), otherExtras(said))
	user := c.acquireKey(key, func(user *consumer) {
		user.ask = func(ctx context.Context, q Question, why cause) answer { return c.review(ctx, user, q, why) }
	})
	defer c.release(user)
	usable := func(d *decision, now time.Time) bool {
		user.accepted = later(user.accepted, said.At)
		if why.isRead() {
			return user.isFreshLocked(d, now)
		}
		return now.Sub(d.reviewed) < maxAge && user.terms.isCurrent(d, now)
	}
	o := user.decide(ctx, q, why, usable, askTimeout)
	if o.verdict != Allowed {
		return answer{verdict: o.verdict}
	}
	user.mu.Lock()
	defer user.mu.Unlock()
	if o.decision.void != "" {
		return answer{verdict: Unknown}
	}
	return answer{verdict: Allowed, grant: o.decision.grant, reviewed: o.decision.reviewed, accepted: said.At}
}

// isInCrowd reports whether other tokens claim the consumer's service account too. It decides only what is asked first.
func (c *Checker) isInCrowd(entry *consumer) bool {
	return entry.serviceAccount != "" && c.crowds.note(entry.serviceAccount, entry.key) &&
		c.opts.Premises.Holds(status.RBACOnly)
}

// crowds knows the tokens that each service account has used last.
type crowds struct {
	mu     sync.Mutex
	recent *simplelru.LRU[[sha256.Size]byte, []use]
}

type use struct {
	key string
	at  time.Time
}

func newCrowds() *crowds {
	recent, _ := simplelru.NewLRU[[sha256.Size]byte, []use](maxCrowds, nil) // fails only for a size below 1
	return &crowds{recent: recent}
}

// note records the use of a token, and reports whether it is one of a crowd.
func (cs *crowds) note(serviceAccount, key string) bool {
	const memory = 15 * time.Minute // in which every open watch is checked again
	name := sha256.Sum256([]byte(serviceAccount))
	cs.mu.Lock()
	defer cs.mu.Unlock()
	uses, _ := cs.recent.Get(name)
	uses = slices.DeleteFunc(uses, func(u use) bool { return u.key == key || time.Since(u.at) > memory })
	uses = append(uses[max(0, len(uses)-crowdSize+1):], use{key, time.Now()})
	cs.recent.Add(name, uses)
	return len(uses) == crowdSize
}
