package access

import (
	"cmp"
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

// outageTimeout is how long a read that has a lapsed decision waits for a review while the cluster is down.
const outageTimeout = time.Second

// account holds the decisions of one consumer, and gets new ones. Consumers share no lock and no queue.
type account struct {
	terms    terms
	reviewer reviewer
	premises Premises
	health   func() *cluster.Health
	ask      func(context.Context, Question, cause) answer
	// identifying is held while the cluster is asked whom the credential stands for. It guards identifyAt,
	// until which that is not asked again after a failure.
	identifying sync.Mutex
	identifyAt  time.Time
	// spawn runs a task that the Checker waits for, and reports false if the Checker has stopped.
	spawn func(task func(context.Context)) bool
	// changed gets a value when a decision may need renewing sooner than was planned.
	changed chan struct{}

	mu        sync.Mutex
	decisions map[scope]*decision
	asking    map[scope]*inquiry
	widener   *widener
	// left has the questions of the watches that have just ended, and when.
	left map[scope]time.Time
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
	timeout := askTimeout
	if a.health().IsDown() && a.lapsedFor(q.scope(), nil) != nil {
		timeout = outageTimeout
	}
	o := a.decide(ctx, q, causeRead, a.usableFor(q), timeout)
	if o.verdict == Unknown {
		if d := a.lapsedFor(q.scope(), o.err); d != nil {
			return outcome{answer{verdict: Allowed}, d}
		}
	}
	return o
}

// usableFor returns the test of a decision for a new read, which needs the lock. A watch may also go on from one
// that the consumer keeps open upstream, or has only just left: it could have had those events by staying connected.
// For the state that it begins with, it must then be allowed to list.
func (a *account) usableFor(q Question) func(*decision, time.Time) bool {
	return func(d *decision, now time.Time) bool {
		if a.isFreshLocked(d, now) {
			return true
		}
		if !q.arrived.IsZero() && d.reviewed.After(q.arrived) && a.terms.isCurrent(d, now) {
			return true
		}
		listed := q.scope()
		listed.verb = "list"
		list := a.decisions[listed]
		goesOn := d.ownWatches > 0 || q.Resumes && now.Sub(a.left[q.scope()]) < a.terms.settings().ReadTTL
		return goesOn && a.terms.holdsForWatch(d, now) && (q.Resumes || list != nil && a.isFreshLocked(list, now))
	}
}

// knows reports whether a new read is likely to need no request.
func (a *account) knows(q Question) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, _, found := a.findLocked(q.scope().coveringIf(a.premises.Holds(status.RBACOnly)), a.usableFor(q), time.Now())
	return found
}

// isFreshLocked reports whether a new read may use the decision.
func (a *account) isFreshLocked(d *decision, now time.Time) bool {
	accepted := a.accepted
	if !a.premises.Holds(status.RBACOnly) {
		accepted = time.Time{} // another authorizer may have changed its mind
	}
	return a.terms.isFresh(d, accepted, now)
}

// outageLag is how long an outage may go unnoticed.
const outageLag = 15 * time.Second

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
			now.Sub(until) < outageLag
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
// It gives up after timeout, although what it has asked goes on for others who wait.
func (a *account) decide(
	ctx context.Context, q Question, why cause, usable func(*decision, time.Time) bool, timeout time.Duration,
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
			timeUp = time.After(timeout)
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

// mayWiden reports whether a wider decision may answer the question. Any other authorizer could allow a whole and
// deny a part. It checks that premise only where a wider decision would be used or asked for, or an old one relied on.
func (a *account) mayWiden(ctx context.Context, own scope, usable func(*decision, time.Time) bool) bool {
	a.mu.Lock()
	now := time.Now()
	d, s, found := a.findLocked(own.coveringIf(true), usable, now)
	isOld := found && !d.grant.IsZero() && now.Sub(d.reviewed) > a.terms.settings().ReadTTL
	if !found && own.Prefix == "" {
		s = a.widener.next(own, now)
	}
	a.mu.Unlock()
	if own.Prefix != "" || s == own && !isOld {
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
		in.outcome = a.record(s, now, a.ask(ctx, q.at(s), why))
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
		got.reviewed, got.accepted = cmp.Or(got.reviewed, began), cmp.Or(got.accepted, began)
		return outcome{got, a.allowLocked(s, got)}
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

func (a *account) allowLocked(s scope, got answer) *decision {
	d := a.decisionLocked(s, time.Now())
	a.terms.allow(d, got)
	a.accepted = later(a.accepted, got.accepted)
	if outage := a.health().DownSince; d.confirmed.Before(outage) {
		d.lapseAt(outage) // an answer from before an outage lapses with the others
	}
	return d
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
	maps.DeleteFunc(a.left, func(_ scope, at time.Time) bool { return now.Sub(at) > a.terms.settings().ReadTTL })
	maps.DeleteFunc(a.decisions, func(_ scope, d *decision) bool {
		useless := a.terms.isStale(*d.until.Load(), now) || crowded && !d.covers(now)
		return useless && len(d.leases) == 0
	})
	return len(a.decisions)
}
