package access

import (
	"context"
	"strings"
	"time"
)

type answer struct {
	verdict  Verdict
	decision *decision
}

// inquiry is a review under way, for all who have the same question.
type inquiry struct {
	began time.Time
	// doubts is the Checker's count as the review began.
	doubts int
	done   chan struct{}
	answer answer
}

// ask joins the inquiry into a question, or begins one.
func (c *Checker) ask(ctx context.Context, k key, q Question) answer {
	c.mu.Lock()
	in := c.asking[k]
	if in == nil && c.ctx.Err() == nil {
		in = &inquiry{began: time.Now(), doubts: c.doubts, done: make(chan struct{})}
		c.asking[k] = in
		c.tasks.Go(func() { c.inquire(in, k, q) })
	}
	c.mu.Unlock()
	if in == nil {
		return answer{verdict: Unknown}
	}
	select {
	case <-in.done:
		return in.answer
	case <-ctx.Done():
		return answer{verdict: Unknown}
	}
}

func (c *Checker) inquire(in *inquiry, k key, q Question) {
	verdict := Unknown
	defer func() {
		if cause := recover(); cause != nil {
			c.panicked(cause)
		}
		c.reviews.WithLabelValues(string(verdict)).Inc()
		in.answer = c.record(in, k, q, verdict)
		close(in.done)
	}()
	verdict = q.ask(c.ctx)
}

func (c *Checker) record(in *inquiry, k key, q Question, verdict Verdict) answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.asking, k)
	d := c.findLocked(k)
	switch {
	case verdict == Allowed:
		if d == nil {
			// The namespace is a part of the request's line, which it would keep in memory.
			d = &decision{key: k, namespace: strings.Clone(q.Namespace), impersonates: q.Consumer.Impersonates, changed: make(chan struct{})}
		}
		until := in.began.Add(c.settings.AuthorizationTTL)
		if in.began.Before(c.downSince) && c.downSince.Before(until) {
			until = c.downSince // an answer from before an outage lapses with the others
		}
		d.setUntilLocked(until)
		if d.suspect, d.reviewed = false, in.began; in.doubts != c.doubts {
			d.doubtLocked()
		}
		c.recent.Add(k, d)
		c.markUsed()
	case verdict != Unknown && d != nil:
		c.recent.Remove(k)
		if !d.until.Load().IsZero() {
			d.setUntilLocked(time.Time{})
			d.doubtLocked()
		}
	}
	return answer{verdict, d}
}
