// Package access asks the cluster whether a consumer may read what the cache holds, and keeps
// the answer for a short while. Only "allowed" is kept, so a new right works at once and a bad token leaves nothing.
package access

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/settings"
)

const (
	maxDecisions = 100_000
	// maxRenewals bounds the reviews that a change to a ClusterRole sets off at once.
	maxRenewals = 32
	// authorizerLag is how long after an RBAC change the cluster's authorizer may still answer by the old rules.
	authorizerLag = 500 * time.Millisecond
	// outagePatience is how long a request waits for a review while the cluster is known to be down.
	outagePatience = time.Second
)

// decision is the cluster's last "allowed" for one question.
type decision struct {
	key       key
	namespace string
	// impersonates is set when a Role in any namespace may matter, since service accounts live in them.
	impersonates bool
	// until is when the decision lapses. It covers the data that arrived before then.
	until atomic.Pointer[time.Time]

	// Checker.mu guards the rest.
	suspect bool
	// reviewed is when the last review that allowed it began.
	reviewed time.Time
	// changed is closed and replaced when until moves.
	changed chan struct{}
	// renewal is nil while no watch depends on the decision.
	renewal *renewal
}

func (d *decision) setUntilLocked(until time.Time) {
	d.until.Store(&until)
	close(d.changed)
	d.changed = make(chan struct{})
}

// Checker holds the decisions of one cluster.
type Checker struct {
	settings *settings.Cluster
	reviews  *prometheus.CounterVec
	panicked func(cause any)

	ctx      context.Context
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	renewing chan struct{}
	inUse    chan struct{}
	markUsed func()

	mu     sync.Mutex
	recent *simplelru.LRU[key, *decision]
	held   map[key]*decision
	asking map[key]*inquiry
	// changes has the time of the last RBAC change in each namespace, and under "" in any, until it has been acted on.
	changes map[string]time.Time
	// doubts counts the times that decisions were put in doubt, so that a review under way is too.
	doubts int
	down   bool
	// downSince is when the last outage began, and starting runs from its end.
	downSince time.Time
	starting  grace.Timer
}

// NewChecker counts its reviews by verdict, and tells panicked of one that panics.
func NewChecker(cluster *settings.Cluster, reviews *prometheus.CounterVec, panicked func(cause any)) *Checker {
	recent, _ := simplelru.NewLRU[key, *decision](maxDecisions, nil) // fails only for a size below 1
	c := &Checker{
		settings: cluster, reviews: reviews, panicked: panicked, renewing: make(chan struct{}, maxRenewals), inUse: make(chan struct{}),
		recent: recent, held: map[key]*decision{}, asking: map[key]*inquiry{}, changes: map[string]time.Time{},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.markUsed = sync.OnceFunc(func() { close(c.inUse) })
	return c
}

// InUse is closed once there is a decision that a change to RBAC could overturn.
func (c *Checker) InUse() <-chan struct{} { return c.inUse }

// Run acts on RBAC changes and drops old decisions until ctx ends, and then stops the renewals.
func (c *Checker) Run(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.sweep(time.Now())
		case <-ctx.Done():
			c.mu.Lock()
			c.stop()
			c.mu.Unlock()
			c.tasks.Wait()
			return
		}
	}
}

// Permit is an "allowed", which may have lapsed if the cluster can't be asked.
type Permit struct {
	checker  *Checker
	decision *decision
	question Question
}

// Covers reports whether the consumer may see data that reached the proxy at that time.
func (p *Permit) Covers(arrived time.Time) bool { return !arrived.After(*p.decision.until.Load()) }

// Check returns a permit, or the verdict that stands in its way.
func (c *Checker) Check(ctx context.Context, q Question) (*Permit, Verdict) {
	k := q.key()
	c.mu.Lock()
	d := c.findLocked(k)
	fresh := d != nil && !d.suspect && !c.isChangingLocked(d) && time.Now().Before(*d.until.Load())
	down := c.down
	c.mu.Unlock()
	if fresh {
		return &Permit{c, d, q}, Allowed
	}

	if d != nil && down {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, outagePatience)
		defer cancel()
	}
	switch answer := c.ask(ctx, k, q); {
	case answer.verdict == Allowed:
		return &Permit{c, answer.decision, q}, Allowed
	case answer.verdict == Unknown && d != nil && !c.isStale(*d.until.Load(), time.Now()):
		return &Permit{c, d, q}, Allowed
	default:
		return nil, answer.verdict
	}
}

// isStale reports whether a decision that lapsed then covers nothing any more.
func (c *Checker) isStale(lapsed, now time.Time) bool {
	limit := c.settings.Streams.MaxStaleness
	return lapsed.IsZero() || limit > 0 && now.Sub(lapsed) > limit
}

func (c *Checker) findLocked(k key) *decision {
	if d := c.held[k]; d != nil {
		return d
	}
	d, _ := c.recent.Get(k)
	return d
}

// doubtLocked has the decision reviewed before its next use, and at once if a watch depends on it.
func (d *decision) doubtLocked() {
	d.suspect = true
	if d.renewal != nil {
		d.renewal.hurry()
	}
}

func (c *Checker) allLocked() []*decision {
	return slices.AppendSeq(c.recent.Values(), maps.Values(c.held))
}

// NoteChange says that rights in a namespace, or with "" in any, may have been taken away.
func (c *Checker) NoteChange(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes[namespace] = time.Now()
}

func (c *Checker) isChangingLocked(d *decision) bool {
	for namespace, changed := range c.changes {
		if (namespace == "" || namespace == d.namespace || d.impersonates) && d.reviewed.Before(changed.Add(authorizerLag)) {
			return true
		}
	}
	return false
}

func (c *Checker) sweep(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.changes) > 0 {
		c.doubts++
		for _, d := range c.allLocked() {
			if c.isChangingLocked(d) {
				d.doubtLocked()
			}
		}
		maps.DeleteFunc(c.changes, func(_ string, changed time.Time) bool { return now.Sub(changed) > authorizerLag })
	}
	for {
		k, d, ok := c.recent.GetOldest()
		if !ok || !c.isStale(*d.until.Load(), now) {
			return
		}
		c.recent.Remove(k)
	}
}

// NoteReachable is told whether the cluster answers. Rights can change unseen
// in an outage, so every decision lapses as it begins.
func (c *Checker) NoteReachable(reachable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down != reachable {
		return
	}
	now := time.Now()
	c.down = !reachable
	c.starting = grace.Timer{Period: c.settings.Streams.NotFoundTimeout}
	if c.down {
		c.downSince = now
	} else {
		c.starting.Start()
	}
	c.doubts++
	for _, d := range c.allLocked() {
		if c.down && now.Before(*d.until.Load()) {
			d.setUntilLocked(now)
		}
		d.doubtLocked()
	}
}
