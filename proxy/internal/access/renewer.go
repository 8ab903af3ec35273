package access

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// maxRenewals is how many of one consumer's decisions are renewed at once. There is no bound across consumers:
	// one that the cluster keeps waiting would hold up the others, and the cluster has its own fairness.
	maxRenewals = 16
	// planSpacing keeps a consumer with thousands of watches from having them all looked at for each small change.
	planSpacing = 50 * time.Millisecond
)

// renewer keeps one consumer's decisions current for its open watches, the one that lapses first going first.
// It has goroutines only while there are such watches. The account's lock guards its fields.
type renewer struct {
	*account
	running bool
	// queue holds the decisions that are due, and workers counts the goroutines that take from it.
	queue   []renewal
	workers int
	// pausedUntil holds all renewals back after a failure that isn't about one question.
	pausedUntil time.Time
	pause       backoff.Backoff

	// confirming is set while the credential is being confirmed. After a failure that waits until confirmAt.
	confirming bool
	confirmAt  time.Time
	// user is whom the credential stood for when it was last confirmed.
	user *authenticationv1.UserInfo
}

type renewal struct {
	decision *decision
	standing
}

// hold keeps a lease's decision current, which at first is that of the given scope.
func (r *renewer) hold(l *lease, s scope) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.decisionLocked(s, time.Now()).hold(l)
	signal(r.changed)
	if !r.running {
		r.running = r.spawn(r.run)
	}
}

func (r *renewer) release(l *lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := l.decision.Load()
	delete(d.leases, l)
	r.left[l.question.scope().clone()] = time.Now()
	if len(d.leases) == 0 {
		signal(r.changed)
	}
}

// noteHealth is told when the cluster goes and when it comes back.
func (r *renewer) noteHealth(health *cluster.Health) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pausedUntil = time.Time{}
	for _, d := range r.decisions {
		d.retryAt = time.Time{}
		if health.IsDown() {
			d.lapseAt(health.DownSince)
		}
	}
	signal(r.changed)
}

// revokeAll has every decision reviewed before any further use.
func (r *renewer) revokeAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revokeLocked(slices.Collect(maps.Keys(r.decisions)), time.Now())
	signal(r.changed)
}

// run plans the renewals whenever something has changed or one is due, until no watch is left.
func (r *renewer) run(ctx context.Context) {
	for {
		loss := r.terms.policy.NextLoss()
		next, held := r.plan(time.Now())
		if !held {
			return
		}
		backoff.Sleep(ctx, planSpacing)
		select {
		case <-time.After(time.Until(next)):
		case <-r.changed:
		case <-loss:
		case <-ctx.Done():
			return
		}
	}
}

// plan brings each held decision's lapse up to date, and starts what is due. It returns when the next thing is.
func (r *renewer) plan(now time.Time) (next time.Time, held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next, r.queue = now.Add(r.terms.settings().AuthorizationTTL), nil
	for _, d := range r.decisions {
		r.endIfStaleLocked(d, now)
		q, isHeld := d.question()
		if !isHeld {
			continue
		}
		held = true
		s := r.terms.assess(d, now)
		d.setUntil(s.until)
		due := later(s.due, later(d.retryAt, r.pausedUntil))
		switch {
		case d.renewing:
		case r.expectsWitness(d, now):
			next = earlier(next, now.Add(r.terms.settings().Streams.MaxBackoff))
		case due.After(now):
			next = earlier(next, due)
		case s.why != causeCredential:
			r.queue = append(r.queue, renewal{d, s})
		case now.Before(r.confirmAt):
			s.why = causeExpiry
			r.queue = append(r.queue, renewal{d, s})
		case !r.confirming:
			r.confirming = r.spawn(func(ctx context.Context) { r.confirm(ctx, q.Consumer) })
		}
	}

	slices.SortFunc(r.queue, func(a, b renewal) int { return a.until.Compare(b.until) })
	for range min(len(r.queue), maxRenewals-r.workers) {
		r.workers++
		r.spawn(r.work)
	}
	r.running = held
	return next, held
}

// expectsWitness reports whether a lapsed decision's own stream may be about to ask anyway.
// One that has been merged into a shared stream never does.
func (r *renewer) expectsWitness(d *decision, now time.Time) bool {
	return d.isWitnessed && d.void == causeOutage && !d.isAwaited &&
		(!r.health().IsSettled() || now.Sub(d.voided) < r.terms.settings().Streams.MaxBackoff)
}

// endIfStaleLocked ends the watches of a decision that an outage has kept from being renewed for too long.
func (r *renewer) endIfStaleLocked(d *decision, now time.Time) {
	if len(d.leases) > 0 && d.void != "" && !r.health().IsSettled() && r.terms.isStale(d.voided, now) {
		d.end(apierrors.NewServiceUnavailable(fmt.Sprintf(
			"watchproxy has been out of contact for longer than --max-staleness, and can't confirm the right to %s %s",
			d.scope.verb, d.scope.GroupResource())))
	}
}

// work renews the decisions in the queue until it is empty.
func (r *renewer) work(ctx context.Context) {
	for {
		next, q, found := r.take()
		if !found {
			return
		}
		if !r.narrow(ctx, next.decision) {
			r.finish(next.decision, r.decide(ctx, q, next.why, r.terms.isCurrent, askTimeout))
		}
	}
}

// narrow gives each watch of a wide decision its own, if another authorizer has joined RBAC since.
// It reports whether that has left the decision with none to be renewed for.
func (r *renewer) narrow(ctx context.Context, d *decision) bool {
	r.mu.Lock()
	isWide := slices.ContainsFunc(slices.Collect(maps.Keys(d.leases)), func(l *lease) bool { return l.question.scope() != d.scope })
	r.mu.Unlock()
	if !isWide {
		return false
	}
	// A check with no answer must not turn one review into thousands, just as the cluster is in trouble.
	if _, _ = r.premises.Check(ctx, status.RBACOnly); r.premises.Holds(status.RBACOnly) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	defer signal(r.changed)
	r.moveLocked(d, func(l *lease) scope { return l.question.scope() }, time.Now())
	d.renewing = len(d.leases) > 0
	return !d.renewing
}

func (r *renewer) take() (next renewal, q Question, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		next, r.queue = r.queue[0], r.queue[1:]
		q, found = next.decision.question()
		if found {
			next.decision.renewing = true
			return next, q, true
		}
	}
	r.workers--
	return next, q, false
}

// finish acts on the outcome of a decision's renewal.
func (r *renewer) finish(d *decision, o outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer signal(r.changed)
	d.renewing = false
	now, health := time.Now(), r.health()
	switch {
	case o.verdict == Allowed:
		d.retry.Reset()
		r.pause.Reset()
		if o.decision != d {
			r.moveLocked(d, func(*lease) scope { return o.decision.scope }, now)
		}
	case o.verdict == Unauthenticated && health.IsSettled():
		for _, each := range r.decisions {
			each.end(io.EOF) // the consumer comes back with a fresh token, if it has one
		}
	case o.verdict == Denied && health.IsSettled():
		// A watch that asks for less than this decision gave may still have the right to that.
		r.moveLocked(d, func(l *lease) scope { return l.question.scope() }, now)
		lost := fmt.Errorf("the right to %s it has been taken away", d.scope.verb)
		d.end(apierrors.NewForbidden(d.scope.GroupResource(), "", lost))
	default:
		d.retryAt = now.Add(d.retry.Next(o.err))
		if health.IsDown() || kube.Code(o.err) == http.StatusTooManyRequests {
			r.pausedUntil, r.queue = later(r.pausedUntil, now.Add(r.pause.Next(o.err))), nil
		}
	}
}

// moveLocked has each watch of a decision depend on the decision of another scope.
func (r *renewer) moveLocked(from *decision, to func(*lease) scope, now time.Time) {
	for _, l := range slices.Collect(maps.Keys(from.leases)) {
		r.decisionLocked(to(l), now).hold(l)
	}
}

// confirm asks whom the credential stands for. That one request keeps all of its decisions that RBAC made.
func (r *renewer) confirm(ctx context.Context, c *identity.Consumer) {
	said, verdict := r.reviewer.whoami(ctx, c, selfReviewTimeout)
	user, began := said.UserInfo, said.At

	r.mu.Lock()
	defer r.mu.Unlock()
	defer signal(r.changed)
	r.confirming = false
	now := time.Now()
	if verdict != Allowed {
		r.confirmAt = now.Add(2 * r.terms.settings().AuthorizationTTL) // until then, each decision is reviewed
	}
	if verdict == Unknown {
		return
	}

	changed := verdict == Unauthenticated || r.user != nil && !isSameUser(*r.user, user)
	r.user = &user
	for s, d := range r.decisions {
		switch {
		case changed, !d.grant.IsZero() && !d.grant.AppliesTo(user):
			// The grant's subject shows a change that came before the first confirmation.
			r.revokeLocked([]scope{s}, now)
		case len(d.leases) > 0:
			r.terms.confirm(d, began)
		}
	}
}

func isSameUser(a, b authenticationv1.UserInfo) bool {
	sorted := func(groups []string) []string { return slices.Sorted(slices.Values(groups)) }
	return a.Username == b.Username && a.UID == b.UID && slices.Equal(sorted(a.Groups), sorted(b.Groups))
}
