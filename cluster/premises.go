package cluster

import (
	"cmp"
	"context"
	"crypto/subtle"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

// minSecretBytes is below any real token. Where a gateway ignores tokens, a kubeconfig may hold a mere placeholder.
const minSecretBytes = 16

// costs says what each premise takes away where it fails, and what can be done about that.
var costs = map[status.PremiseName]struct{ loss, cure string }{
	status.SameAnswers: {
		"Nothing is shared: lists are forwarded, and each watch is a dedicated one.",
		"If the gateway gives every caller the same list, set --assume same-answers.",
	},
	status.RBACOnly: {
		"Each namespace, name and selector needs an access check of its own, and the view mine asks about every namespace.",
		"If no other authorizer decides a read, set --assume rbac-only.",
	},
	status.TokensChecked: {
		"Only issued tokens and the proxy's own credential are accepted, since any other would get the rights of the proxy's address.",
		"Issue tokens with `watchproxy kubeconfig --as-proxy`.",
	},
	status.Impersonation: {
		"Issued tokens that act as a user get 403, since they would have the proxy's own rights.",
		"Have the gateway pass Impersonate-* headers on, or let consumers send their own tokens.",
	},
	status.SameCluster: {
		"Those requests get 503, and are sent nowhere.",
		"Print their kubeconfig again, from the kubeconfig or Secret that this proxy serves.",
	},
}

// Premises are the beliefs about a cluster that the proxy's work rests on. Each is false until the cluster has shown
// it, and is checked again when it can have changed. One that fails costs savings or access, and never rightness.
type Premises struct {
	cluster *Cluster
	assumed []string
}

// Premises returns the cluster's premises, of which those named in assumed hold unchecked.
func (c *Cluster) Premises(assumed []string) Premises { return Premises{c, assumed} }

// Check reports whether SameAnswers, RBACOnly or TokensChecked holds, and asks the cluster if it must.
// After an error it is not known, and must not be relied on.
func (p Premises) Check(ctx context.Context, name status.PremiseName) (holds bool, err error) {
	if slices.Contains(p.assumed, string(name)) {
		return true, nil
	}
	if name == status.RBACOnly {
		if holds, err := p.Check(ctx, status.SameAnswers); !holds {
			return false, err
		}
		found := p.cluster.servers.own.Load().rbacOnly.refresh(ctx)
		return found.isFresh() && found.holds, nil
	}
	s, err := p.cluster.servers.await(ctx)
	if err == nil {
		_, err = serverCheck(name)(s).require(ctx)
	}
	return err == nil && p.Holds(name), err
}

// CheckCredential is Check of TokensChecked, for a consumer that sends a bearer token or one that doesn't.
func (p Premises) CheckCredential(ctx context.Context, isBearer bool) (holds bool, err error) {
	if holds, err = p.Check(ctx, status.TokensChecked); !holds || isBearer {
		return holds, err
	}
	s, err := p.cluster.servers.await(ctx)
	if err != nil {
		return false, err
	}
	found, err := s.checksOthers.require(ctx)
	return err == nil && found.holds, err
}

// Examine begins the checks that need no consumer, so that Report has them. It waits for nothing.
func (p Premises) Examine() {
	_ = p.cluster.life.start(func(ctx context.Context) { // a cluster that is closed needs none
		_, _ = p.Check(ctx, status.TokensChecked)
		_, _ = p.Check(ctx, status.RBACOnly)
	})
}

// Holds is Check by the last evidence, however old. It waits for nothing.
func (p Premises) Holds(name status.PremiseName) bool {
	if slices.Contains(p.assumed, string(name)) {
		return true
	}
	found := p.evidence(name)
	return found != nil && found.holds
}

func serverCheck(name status.PremiseName) func(*server) *check {
	if name == status.SameAnswers {
		return func(s *server) *check { return s.isAPIServer }
	}
	return func(s *server) *check { return s.checksTokens }
}

// evidence returns nil if there is none.
func (p Premises) evidence(name status.PremiseName) *evidence {
	servers := p.cluster.servers
	switch name {
	case status.RBACOnly:
		if !p.Holds(status.SameAnswers) && p.evidence(status.SameAnswers) != nil {
			return &evidence{detail: "a gateway may decide too"}
		}
		return servers.own.Load().rbacOnly.last.Load()
	case status.Impersonation:
		return servers.own.Load().lastImpersonation.Load()
	case status.SameCluster:
		if refusal := p.cluster.otherCluster.Load(); refusal.isFresh() {
			return refusal
		}
		return &evidence{holds: true, detail: "its mark is " + p.cluster.knownMark().String()}
	}
	s := servers.inUse()
	if s == nil {
		return nil
	}
	return cmp.Or(servers.doubt(serverCheck(name)), serverCheck(name)(s).last.Load())
}

// CheckImpersonation is Check for the Impersonate-* headers of a request on AsProxy or, with none, for the config's.
// Where that has no effect, why says so. The prefix is kcp's, or empty.
func (p Premises) CheckImpersonation(ctx context.Context, prefix string, header http.Header) (why string, err error) {
	found, err := p.cluster.servers.own.Load().impersonating(prefix, header).require(ctx)
	if err != nil || found.holds {
		return "", err
	}
	return found.detail, nil
}

// Unchanged returns a context that ends when SameAnswers has come to be shown, or has ceased to be.
func (p Premises) Unchanged() context.Context {
	servers := p.cluster.servers
	servers.mu.Lock()
	defer servers.mu.Unlock()
	return servers.kind
}

// Report says what is known of each premise.
func (p Premises) Report() []status.Premise {
	var report []status.Premise
	for _, name := range []status.PremiseName{
		status.SameAnswers, status.RBACOnly, status.TokensChecked, status.Impersonation, status.SameCluster,
	} {
		row := status.Premise{Name: name}
		switch found := p.evidence(name); {
		case slices.Contains(p.assumed, string(name)):
			row.State, row.Detail = status.PremiseAssumed, "--assume names it"
		case found == nil && name == status.Impersonation:
			row.State, row.Detail = status.PremiseUnchecked, "it is checked for each user that an issued token acts as"
		case found == nil:
			row.State, row.Detail, row.Cost = status.PremiseUnchecked, "the cluster has not answered its check", costs[name].loss
		case found.holds:
			row.State, row.Detail = status.PremiseShown, found.detail
		default:
			row.State, row.Detail, row.Cost = status.PremiseFailed, found.detail, p.Cost(name)
		}
		report = append(report, row)
	}
	return report
}

// Cost says what a premise takes away where it fails, and what can be done about that.
func (Premises) Cost(name status.PremiseName) string {
	return costs[name].loss + " " + costs[name].cure
}

// IsOwnCredential reports whether an Authorization header is the proxy's own, and too long to be guessed.
// The one that it had before counts for a minute, since a consumer that reads the same file may do so later.
func (c *Cluster) IsOwnCredential(authorization string) bool {
	l := c.credentials.current()
	equals := func(own []string) bool {
		return own != nil && len(own[0]) >= len("Bearer ")+minSecretBytes &&
			subtle.ConstantTimeCompare([]byte(own[0]), []byte(authorization)) == 1
	}
	return equals(l.authorization) || time.Since(l.replaced) < time.Minute && equals(l.formerAuthorization)
}
