package access

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
	"github.com/watchproxy/watchproxy/status"
)

// outagePatience is how long a read that has a lapsed decision waits for a review while the cluster is down.
const outagePatience = time.Second

// account holds the decisions of one consumer, and gets new ones. Consumers share no lock and no queue.
type account struct {
	terms    terms
	reviewer reviewer
	premises Premises
	health   func() *cluster.Health
	// spawn runs a task that the Checker waits for, and reports false if the Checker has stopped.
	spawn func(task func(context.Context)) bool
	// changed gets a value when a decision may need renewing sooner than was planned.
	changed chan struct{}

	mu        sync.Mutex
	decisions map[scope]*decision
	asking    map[scope]*inquiry
	widener   *widener
	// accepted is when the last request began for which the cluster accepted the credential.
	accepted time.Time
}

// inquiry is a question that is being asked, for all who have it.
type inquiry struct {
	done chan struct{}
	outcome
}

// outcome is an answer and, if that is Allowed, the decision that it made.
type outcome struct {
	answer
	decision *decision
}

// check decides on a new read.
func (a *account) check(ctx context.Context, q Question) outcome {
	patience := askTimeout
	if a.health().IsDown() && a.lapsedFor(q.scope(), nil) != nil {
		patience = outagePatience
	}
	o := a.decide(ctx, q, causeRead, a.isFreshLocked, patience)
	if o.verdict == Unknown {
		if d := a.lapsedFor(q.scope(), o.err); d != nil {
			return outcome{answer{verdict: Allowed}, d}
		}
	}
	return o
}

// isFreshLocked reports whether a new read may use the decision.
func (a *account) isFreshLocked(d *decision, now time.Time) bool {
	accepted := a.accepted
	if !a.premises.Holds(status.RBACOnly) {
		accepted = time.Time{} // another authorizer may have changed its mind
	}
	return a.terms.isFresh(d, accepted, now)
}

// lapsedFor returns a decision that a read may fall back on when its review has failed, or nil.
// Only an outage excuses a review: a cluster that is up but busy can answer the read itself.
func (a *account) lapsedFor(s scope, failure error) *decision {
	a.mu.Lock()
	defer a.mu.Unlock()
	var best *decision
	now, inOutage := time.Now(), !a.health().IsSettled()
	for _, covering := range s.coveringIf(a.premises.Holds(status.RBACOnly)) {
		d := a.decisions[covering]
		if d == nil {
			continue
		}
		standing, until := a.terms.assess(d, now), *d.until.Load()
		if standing.support == rbac.Contradicted || a.terms.isStale(until, now) {
			continue
		}
		// A review can meet an outage just before the probe does.
		outageBegins := looksLikeOutage(failure) && !standing.isInDoubt(now) &&
			now.Sub(until) < a.terms.settings().Streams.NotFoundTimeout
		if (inOutage || outageBegins) && (best == nil || !best.covers(until)) {
			best = d
		}
	}
	return best
}

// looksLikeOutage is true of a broken connection and of a gateway's error, but not of a cluster that is slow.
func looksLikeOutage(err error) bool {
	broken := err != nil && !kube.IsAnswer(err) && !errors.Is(err, context.DeadlineExceeded)
	return broken || kube.Code(err) > http.StatusNotImplemented
}

// decide returns a usable decision that covers the question, and asks the cluster if there is none.
// It gives up after patience, although what it has asked goes on for others who wait.
func (a *account) decide(
	ctx context.Context, q Question, why cause, usable func(*decision, time.Time) bool, patience time.Duration,
) outcome {
	own := q.scope()
	widens := a.mayWiden(ctx, own, usable)
	var timeUp <-chan time.Time
	for {
		d, asked, in := a.findOrAsk(q, own, widens, why, usable)
		switch {
		case d != nil:
			return outcome{answer{verdict: Allowed}, d}
		case in == nil:
			return outcome{answer: answer{verdict: Unknown}}
		case timeUp == nil:
			timeUp = time.After(patience)
		}
		select {
		case <-in.done:
		case <-timeUp:
			return outcome{answer: failure(context.DeadlineExceeded)}
		case <-ctx.Done():
			return outcome{answer: answer{verdict: Unknown}}
		}
		if asked == own || in.verdict == Allowed || in.verdict == Unauthenticated {
			return in.outcome
		}
		// The wide question is postponed now, so the next one is narrower.
	}
}

// mayWiden reports whether a wider decision may answer the question. Any other authorizer could allow a whole
// and deny a part. It checks that premise only where a wider decision would be used, or asked for.
func (a *account) mayWiden(ctx context.Context, own scope, usable func(*decision, time.Time) bool) bool {
	if len(own.coveringIf(true)) == 1 {
		return false
	}
	a.mu.Lock()
	now := time.Now()
	_, s, found := a.findLocked(own.covering(), usable, now)
	if !found {
		s = a.widener.next(own, now)
	}
	a.mu.Unlock()
	if s == own {
		return false
	}
	holds, _ := a.premises.Check(ctx, status.RBACOnly) // what is not known doesn't hold
	return holds
}

func (a *account) findLocked(scopes []scope, usable func(*decision, time.Time) bool, now time.Time) (*decision, scope, bool) {
	for _, s := range scopes {
		if d := a.decisions[s]; d != nil && usable(d, now) {
			return d, s, true
		}
	}
	return nil, scope{}, false
}

// findOrAsk returns a decision or else an inquiry, with the scope that it is about. It returns neither after a stop.
func (a *account) findOrAsk(
	q Question, own scope, widens bool, why cause, usable func(*decision, time.Time) bool,
) (*decision, scope, *inquiry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if d, s, found := a.findLocked(own.coveringIf(widens), usable, now); found {
		return d, s, nil
	}
	s := own
	if widens {
		s = a.widener.next(own, now)
	}
	if a.asking[s] != nil {
		return nil, s, a.asking[s]
	}
	if s != own && a.decisions[s] == nil {
		why = causeWiden
	}
	in := &inquiry{done: make(chan struct{})}
	started := a.spawn(func(ctx context.Context) {
		defer close(in.done)
		in.outcome = a.record(s, now, a.reviewer.ask(ctx, q.at(s), why))
	})
	if !started {
		return nil, s, nil
	}
	a.asking[s] = in
	return nil, s, in
}

// record takes in the answer to a question that was asked at the given time.
func (a *account) record(s scope, began time.Time, got answer) outcome {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer signal(a.changed)
	delete(a.asking, s)
	now, health := time.Now(), a.health()
	switch got.verdict {
	case Allowed:
		d := a.decisionLocked(s, now)
		a.terms.allow(d, got.grant, began)
		a.accepted = later(a.accepted, began)
		if began.Before(health.DownSince) {
			d.lapseAt(health.DownSince) // an answer from before an outage lapses with the others
		}
		return outcome{got, d}
	case Unauthenticated:
		a.revokeLocked(slices.Collect(maps.Keys(a.decisions)), now)
	case Denied:
		a.revokeLocked(s.coveringIf(a.premises.Holds(status.RBACOnly)), now)
	}

	memory := failureMemory
	if got.verdict == Denied && health.IsSettled() {
		memory = refusalMemory
	}
	a.widener.postpone(s, now.Add(memory))
	return outcome{answer: got}
}

// decisionLocked returns the decision of a scope. A new one covers nothing until it is allowed.
func (a *account) decisionLocked(s scope, now time.Time) *decision {
	d := a.decisions[s]
	if d == nil {
		d = &decision{scope: s.clone()}
		d.retry.Max = a.terms.settings().Streams.MaxBackoff
		d.revoke(now)
		a.decisions[d.scope] = d
	}
	return d
}

// revokeLocked forgets the decisions of the scopes. One that a watch depends on stays, to be reviewed.
func (a *account) revokeLocked(scopes []scope, now time.Time) {
	for _, s := range scopes {
		if d := a.decisions[s]; d != nil {
			d.revoke(now)
			if len(d.leases) == 0 {
				delete(a.decisions, s)
			}
		}
	}
}

// sweep forgets the decisions that are of no more use or, if crowded, of use only in an outage.
// It returns how many are left.
func (a *account) sweep(now time.Time, crowded bool) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.decisions, func(_ scope, d *decision) bool {
		useless := a.terms.isStale(*d.until.Load(), now) || crowded && !d.covers(now)
		return useless && len(d.leases) == 0
	})
	return len(a.decisions)
}
