package access

import (
	"math/rand/v2"
	"time"

	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
	"github.com/watchproxy/watchproxy/settings"
)

const (
	// authorizerLag is how long after an RBAC change the cluster's authorizer may still answer by the old rules.
	authorizerLag = 500 * time.Millisecond
	// recheckSpacing keeps a stream of RBAC changes from costing more than a review a second for one decision.
	recheckSpacing = time.Second
	// doubtLimit is how long events go on flowing under a decision that is in doubt, should its review be slow.
	doubtLimit = 2 * time.Second
	// impersonationCache is how long an API server from 1.36 remembers an impersonation that it has allowed.
	// It has two such caches, and fills one from the other, so a lost right can take twice this to show.
	impersonationCache = 10 * time.Second
	// maxRenewalLead is how long before its lapse a decision is renewed: time for a review and its fallbacks.
	maxRenewalLead = 4 * time.Second
)

// terms are the rules for how long one consumer's decisions last. They make no request, and take no lock of ours.
type terms struct {
	settings     func() *settings.Cluster
	policy       *rbac.Policy
	impersonates bool
	// tokenEnds is when the token says that it expires, or zero.
	tokenEnds time.Time
	// phase, from 0 to 1, brings the consumer's first renewal forward, so that a crowd's renewals are spread out.
	phase float64
}

// standing is how a decision stands at one moment.
type standing struct {
	support rbac.Support
	// doubt is when a change to RBAC takes effect that the last review may have missed. It is zero if there is none.
	doubt time.Time
	// until is when the decision lapses for an open watch.
	until time.Time
	// due is when it is to be renewed for an open watch, and why. The cause also says how: for causeCredential
	// it is enough to confirm the credential, and for any other it needs a review.
	due time.Time
	why cause
}

func (s standing) isInDoubt(now time.Time) bool { return !s.doubt.IsZero() && !s.doubt.After(now) }

// allow records an "allowed" whose times are set.
func (t *terms) allow(d *decision, got answer) {
	if got.grant != d.grant || t.support(d) != rbac.Contradicted {
		d.doubted = time.Time{}
	}
	d.renewed, d.isMaster, d.isWitnessed, d.isAwaited = !d.reviewed.IsZero(), got.isMaster, false, false
	d.grant, d.reviewed, d.confirmed, d.void = got.grant, got.reviewed, earlier(got.reviewed, got.accepted), ""

	life, unconfirmed := t.settings().RBACDecisionTTL, t.settings().AuthorizationTTL
	if got.grant.IsZero() {
		life = min(life, unconfirmed)
	}
	if !d.renewed && life > unconfirmed {
		// Decisions that were made together must not all expire together.
		life = max(life-rand.N(life*2/3+1), unconfirmed)
	}
	d.expires = d.reviewed.Add(life)
	d.setUntil(t.deadline(d))
}

// confirm records that the credential was valid and unchanged at the given time, if that can keep the decision.
func (t *terms) confirm(d *decision, began time.Time) {
	if d.void == "" && t.support(d) == rbac.Supported {
		d.confirmed, d.renewed = later(d.confirmed, began), true
		d.setUntil(t.deadline(d))
	}
}

func (t *terms) deadline(d *decision) time.Time {
	return earlier(d.confirmed.Add(t.settings().AuthorizationTTL), d.expires)
}

// isFresh reports whether a new read may use the decision. If its binding and role are seen to stand, it is enough
// that the credential has been accepted lately, for any question.
func (t *terms) isFresh(d *decision, accepted, now time.Time) bool {
	s, checked := t.assess(d, now), d.reviewed
	if s.support == rbac.Supported {
		checked = later(checked, accepted)
	}
	until := earlier(checked.Add(t.settings().ReadTTL), earlier(d.reviewed.Add(t.settings().AuthorizationTTL), d.expires))
	return d.void == "" && now.Before(until) && !s.isInDoubt(now)
}

// holdsForWatch reports whether a watch that is open under the decision would still get events.
func (t *terms) holdsForWatch(d *decision, now time.Time) bool {
	s := t.assess(d, now)
	return d.void == "" && now.Before(s.until) && !s.isInDoubt(now) && (t.tokenEnds.IsZero() || now.Before(t.tokenEnds))
}

// isCurrent reports whether an open watch may use the decision, with no renewal yet.
func (t *terms) isCurrent(d *decision, now time.Time) bool {
	s := t.assess(d, now)
	return now.Before(s.due) && !s.isInDoubt(now)
}

// isStale reports whether a decision that lapsed at that time covers nothing any more, even in an outage.
func (t *terms) isStale(lapsed, now time.Time) bool {
	limit := t.settings().Streams.MaxStaleness
	return lapsed.IsZero() || limit > 0 && now.Sub(lapsed) > limit
}

// assess works out how the decision stands, and notes in it any new doubt.
func (t *terms) assess(d *decision, now time.Time) standing {
	s := standing{support: t.support(d)}
	if d.void != "" {
		s.until, s.due, s.why = *d.until.Load(), d.voided, d.void
		return s
	}

	s.until, s.why = t.deadline(d), causeExpiry
	life := min(t.settings().AuthorizationTTL, d.expires.Sub(d.reviewed))
	s.due = s.until.Add(-min(maxRenewalLead, life/4))
	if !d.renewed {
		s.due = s.due.Add(-time.Duration(t.phase * float64(life) / 2))
	}
	if s.support == rbac.Supported && s.until.Before(d.expires) {
		s.why = causeCredential
	}

	s.doubt = t.doubt(d, s.support, now)
	if !s.doubt.IsZero() {
		s.until = earlier(s.until, later(s.doubt, d.reviewed).Add(doubtLimit))
		recheck := later(s.doubt.Add(authorizerLag), d.reviewed.Add(recheckSpacing))
		if recheck.Before(s.due) {
			s.due, s.why = recheck, causeRBAC
		}
	}
	return s
}

func (t *terms) support(d *decision) rbac.Support {
	s := &d.scope
	request := rbac.Attributes{Verb: s.verb, Group: s.Group, Resource: s.Resource, Name: s.authorizedName()}
	return t.policy.Support(d.grant, request)
}

// doubt returns when a change takes effect that the decision's last review may have missed, or zero.
func (t *terms) doubt(d *decision, support rbac.Support, now time.Time) time.Time {
	switch support {
	case rbac.Contradicted:
		if d.doubted.IsZero() {
			d.doubted = now
		}
		// While the cluster goes on naming a grant that the objects don't give, it is asked less and less often.
		if since := d.reviewed.Sub(d.doubted); since >= authorizerLag {
			return d.reviewed.Add(since)
		}
	case rbac.Unknown:
		// Any loss may be this one's. The earliest counts, so that later ones can't put the review off.
		for _, at := range t.losses(d) {
			if d.reviewed.Before(at.Add(authorizerLag)) && (d.doubted.IsZero() || at.Before(d.doubted)) {
				d.doubted = at
			}
		}
	default:
		d.doubted = time.Time{}
	}
	return d.doubted
}

// losses returns the moments at which the latest changes to RBAC may show in a review of the decision.
func (t *terms) losses(d *decision) []time.Time {
	if d.isMaster {
		return nil
	}
	right, impersonation := t.policy.LastLoss(d.scope.authorizedIn())
	losses := []time.Time{right}
	// A loss that is only supposed is not worth a review of a watch that the cluster itself is sending to the consumer.
	if d.ownWatches == 0 {
		losses = append(losses, t.policy.LastList())
	}
	if t.impersonates {
		losses = append(losses, impersonation, impersonation.Add(impersonationCache), impersonation.Add(2*impersonationCache))
	}
	return losses
}
