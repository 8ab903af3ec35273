package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
)

const (
	// lastingLife is how long evidence is used if only a change at the cluster's end can overturn it.
	lastingLife = 10 * time.Minute
	// briefLife is the same for one that a server which is starting or reloading could overturn.
	briefLife = 10 * time.Second
	// recheckWait is the longest that a request waits for a check that it can do without.
	recheckWait = time.Second
)

// evidence is what the cluster has shown of one premise.
type evidence struct {
	holds  bool
	detail string
	// expires is zero if it never does.
	expires time.Time
}

func shown(detail string, life time.Duration) evidence {
	return evidence{holds: true, detail: detail, expires: time.Now().Add(life)}
}

func refuted(detail string, life time.Duration) evidence {
	return evidence{detail: detail, expires: time.Now().Add(life)}
}

func (e *evidence) isFresh() bool {
	return e != nil && (e.expires.IsZero() || time.Now().Before(e.expires))
}

// check keeps the evidence for one premise. It asks the cluster only when somebody needs evidence that it lacks,
// and all who do share that question. A question that gets no answer changes nothing.
type check struct {
	life *lifetime
	ask  func(context.Context) (evidence, error)
	// changed, if set, is called when a verdict has taken the place of its opposite.
	changed func()
	last    atomic.Pointer[evidence]

	mu sync.Mutex
	// latest is nil before the first question. After a failure, retryAt keeps the next one back.
	latest  *question
	retry   backoff.Backoff
	retryAt time.Time
}

type question struct {
	began time.Time
	done  chan struct{}
	// err may be read once done is closed.
	err error
}

func newCheck(life *lifetime, ask func(context.Context) (evidence, error)) *check {
	return &check{life: life, ask: ask, retry: backoff.Backoff{Max: time.Minute}}
}

// holds goes by the last evidence, however old.
func (c *check) holds() bool {
	last := c.last.Load()
	return last != nil && last.holds
}

// require returns evidence for a premise that a request can't do without. It waits for the first. Later evidence
// stands until it is replaced, since an outage must not lock consumers out of what the cache holds.
func (c *check) require(ctx context.Context) (*evidence, error) {
	if c.last.Load() != nil {
		return c.refresh(ctx), nil
	}
	q := c.begin(true)
	select {
	case <-q.done:
		return c.last.Load(), q.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// refresh returns the last evidence, or nil. If that is old it asks again, and waits a moment for the answer.
// It doesn't for a premise that has failed, where old evidence is safe.
func (c *check) refresh(ctx context.Context) *evidence {
	last := c.last.Load()
	if last.isFresh() {
		return last
	}
	q := c.begin(false)
	if last == nil || last.holds {
		select {
		case <-q.done:
		case <-time.After(time.Until(q.began.Add(recheckWait))):
		case <-ctx.Done():
		}
	}
	return c.last.Load()
}

// begin returns the question that is under way, or a new one, or the last if that has only just failed.
func (c *check) begin(isUrgent bool) *question {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q := c.latest; q != nil {
		select {
		case <-q.done:
			if !isUrgent && time.Now().Before(c.retryAt) {
				return q
			}
		default:
			return q
		}
	}
	q := &question{began: time.Now(), done: make(chan struct{})}
	c.latest = q
	if q.err = c.life.start(func(ctx context.Context) { c.run(ctx, q) }); q.err != nil {
		close(q.done)
	}
	return q
}

func (c *check) run(ctx context.Context, q *question) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	found, err := c.ask(ctx)
	if err == nil {
		before := c.last.Swap(&found)
		if before != nil && before.holds != found.holds && c.changed != nil {
			c.changed()
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if q.err = err; err == nil {
		c.retry.Reset()
	} else {
		c.retryAt = time.Now().Add(c.retry.Next(err))
	}
	close(q.done)
}
