package access

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
)

// renewal keeps a decision current for the watches that depend on it.
type renewal struct {
	// watches has the function that ends each. Checker.mu guards it.
	watches map[*Permit]context.CancelCauseFunc
	hurried chan struct{}
	stop    context.CancelFunc
}

func (r *renewal) hurry() {
	select {
	case r.hurried <- struct{}{}:
	default:
	}
}

// Hold renews the permit until it is released. If the right is lost, end is called
// with what the consumer is to be told: a Status, or io.EOF for a clean end.
func (p *Permit) Hold(end context.CancelCauseFunc) (release func()) {
	c := p.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	if current := c.findLocked(p.decision.key); current != nil {
		p.decision = current
	}
	d := p.decision
	if d.renewal == nil {
		ctx, stop := context.WithCancel(c.ctx)
		r := &renewal{watches: map[*Permit]context.CancelCauseFunc{}, hurried: make(chan struct{}, 1), stop: stop}
		d.renewal, c.held[d.key] = r, d
		if d.suspect {
			r.hurry()
		}
		if ctx.Err() == nil {
			c.tasks.Go(func() { c.endRenewal(d, r, c.renew(ctx, d, r, p.question)) })
		}
	}
	r := d.renewal
	r.watches[p] = end
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(r.watches, p); len(r.watches) == 0 {
			c.stopRenewalLocked(d, r)
		}
	}
}

func (c *Checker) stopRenewalLocked(d *decision, r *renewal) {
	r.stop()
	if d.renewal == r {
		d.renewal = nil
		delete(c.held, d.key)
	}
}

func (c *Checker) endRenewal(d *decision, r *renewal, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopRenewalLocked(d, r)
	for _, end := range r.watches {
		end(cause)
	}
}

// Await returns nil once the permit covers data that reached the proxy at that time.
func (p *Permit) Await(ctx context.Context, arrived time.Time) error {
	for !p.Covers(arrived) {
		p.checker.mu.Lock()
		changed, covered := p.decision.changed, p.Covers(arrived)
		p.checker.mu.Unlock()
		if covered {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// renew reviews a decision again and again. It returns why the watches on it must end.
func (c *Checker) renew(ctx context.Context, d *decision, r *renewal, q Question) error {
	retry := backoff.Backoff{Max: c.settings.Streams.MaxBackoff}
	lapse := *d.until.Load()
	for wait := c.untilRenewal(lapse); ; {
		select {
		case <-time.After(wait):
		case <-r.hurried:
		case <-ctx.Done():
			return io.EOF
		}
		verdict := c.askInTurn(ctx, d.key, q)
		if until := *d.until.Load(); !until.IsZero() {
			lapse = until
		}
		switch wait = retry.Next(nil); {
		case verdict == Allowed:
			retry.Reset()
			wait = c.untilRenewal(lapse)
		case verdict == Denied && c.isSettled():
			return apierrors.NewForbidden(q.GroupResource(), "", fmt.Errorf("the right to %s it has been taken away", q.Verb))
		case verdict == Unauthenticated && c.isSettled():
			return io.EOF // the consumer comes back with a fresh token, if it has one
		case c.isStale(lapse, time.Now()):
			return apierrors.NewServiceUnavailable(fmt.Sprintf("watchproxy has been out of contact for longer than --max-staleness, "+
				"and can't confirm the right to %s %s", q.Verb, q.GroupResource()))
		}
	}
}

// untilRenewal leaves time for a slow review, and varies so that watches which began together drift apart.
func (c *Checker) untilRenewal(lapse time.Time) time.Duration {
	ttl := c.settings.AuthorizationTTL
	return max(time.Until(lapse)-ttl/6-rand.N(ttl/4+1), ttl/10)
}

func (c *Checker) askInTurn(ctx context.Context, k key, q Question) Verdict {
	select {
	case c.renewing <- struct{}{}:
		defer func() { <-c.renewing }()
		return c.ask(ctx, k, q).verdict
	case <-ctx.Done():
		return Unknown
	}
}

// isSettled reports whether a refusal is to be believed. A server that is starting refuses
// everybody until it has read its RBAC rules. Meanwhile the watches stay open, and get nothing.
func (c *Checker) isSettled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.down && !c.starting.Running()
}
