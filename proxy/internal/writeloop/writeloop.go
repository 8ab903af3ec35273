// Package writeloop notices consumers that write too fast.
package writeloop

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// RetryAfter is one step of the sliding minute: the soonest that a count can fall.
	RetryAfter = 5 * time.Second
	steps      = int64(time.Minute / RetryAfter)
	// maxCounters bounds memory. The counters of a loop are the last that it would push out.
	maxCounters   = 50_000
	maxNamespaces = 10
)

// Counts reports whether writes to the target count. Reviews change nothing, Leases are meant
// to be renewed without end, and what goes through a connection is not the API's business.
func Counts(t apipath.Target) bool {
	isReview := t.Group == "authorization.k8s.io" || t.Group == "authentication.k8s.io"
	isLease := t.Group == "coordination.k8s.io" && strings.HasPrefix(t.Resource, "lease")
	return !isReview && !isLease && t.Subresource != "proxy"
}

// Write is one write by one consumer.
type Write struct {
	Consumer string
	Target   apipath.Target
}

// counterKey is a consumer's resource or, with an object, one object of it.
type counterKey struct {
	consumer, prefix string
	resource         schema.GroupResource
	object           string
}

func (w Write) resourceKey() counterKey {
	return counterKey{consumer: w.Consumer, prefix: w.Target.Prefix, resource: w.Target.GroupResource()}
}

// counter counts over the last minute.
type counter struct {
	counts     [steps]int32
	step       int64
	namespaces []string
}

func (c *counter) total(now time.Time) (total int) {
	step := now.UnixNano() / int64(RetryAfter)
	for passed := max(c.step, step-steps) + 1; passed <= step; passed++ {
		c.counts[passed%steps] = 0
	}
	c.step = step
	for _, count := range c.counts {
		total += int(count)
	}
	return total
}

func (c *counter) add(now time.Time) int {
	total := c.total(now)
	c.counts[c.step%steps]++
	return total + 1
}

// loop is a consumer that has passed a limit within the last minute.
type loop struct {
	report   status.WriteLoop
	counter  *counter
	limit    int
	lastOver time.Time
}

// Tracker counts the writes to one cluster.
type Tracker struct {
	settings      *settings.Cluster
	log           zerolog.Logger
	began, braked *prometheus.CounterVec

	mu       sync.Mutex
	counters *simplelru.LRU[counterKey, *counter]
	loops    map[counterKey]*loop
}

// NewTracker counts, by resource, the loops that begin and the writes that it brakes.
func NewTracker(cluster *settings.Cluster, log zerolog.Logger, began, braked *prometheus.CounterVec) *Tracker {
	counters, _ := simplelru.NewLRU[counterKey, *counter](maxCounters, nil) // fails only for a size below 1
	return &Tracker{settings: cluster, log: log, began: began, braked: braked, counters: counters, loops: map[counterKey]*loop{}}
}

// Brake returns why a write is to be refused, or "". A refused write doesn't count, so the consumer keeps the limit's pace.
func (t *Tracker) Brake(w Write) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, now := t.loops[w.resourceKey()], time.Now()
	if l == nil || !l.report.Braked || l.counter.total(now) <= l.limit {
		return ""
	}
	l.lastOver = now
	t.braked.WithLabelValues(l.report.Resource).Inc()
	return l.describe()
}

// Record counts a write that the cluster has dealt with. If it is part of a loop, it returns a warning.
func (t *Tracker) Record(w Write, user func() string) (warning string) {
	now := time.Now()
	t.mu.Lock()
	over, namespaces := t.countLocked(w, now)
	l := t.loops[w.resourceKey()]
	t.mu.Unlock()
	if l == nil && over == nil {
		return ""
	}
	name := user() // which may ask the cluster

	t.mu.Lock()
	defer t.mu.Unlock()
	l, known := t.loops[w.resourceKey()]
	if over != nil {
		over.report.User, over.report.Namespaces = name, namespaces
		if known {
			over.report.Since = l.report.Since
		} else {
			t.began.WithLabelValues(over.report.Resource).Inc()
			over.logTo(t.log.Warn()).Msg("write loop: " + over.describe())
		}
		l, t.loops[w.resourceKey()] = over, over
	}
	if l == nil {
		return ""
	}
	return l.describe()
}

// countLocked returns a loop if the write is past a limit, and the namespaces that the consumer has lately written to.
func (t *Tracker) countLocked(w Write, now time.Time) (over *loop, namespaces []string) {
	count := func(key counterKey, limit int) *counter {
		c, ok := t.counters.Get(key)
		if !ok {
			c = &counter{namespaces: []string{}}
			t.counters.Add(key, c)
		}
		if total := c.add(now); limit > 0 && total > limit && over == nil {
			over = &loop{counter: c, limit: limit, lastOver: now, report: status.WriteLoop{
				Resource: key.resource.String(), Object: key.object, WritesPerMinute: total,
				Braked: t.settings.WriteLoop == settings.WriteLoopBrake, Since: now,
			}}
		}
		return c
	}
	key, namespace := w.resourceKey(), w.Target.Namespace
	c := count(key, t.settings.WriteLoopResourceLimit)
	if namespace != "" && !slices.Contains(c.namespaces, namespace) {
		c.namespaces = append(slices.Clone(c.namespaces[max(0, len(c.namespaces)+1-maxNamespaces):]), namespace)
	}
	if w.Target.Name != "" {
		key.object = strings.TrimPrefix(namespace+"/"+w.Target.Name, "/")
		count(key, t.settings.WriteLoopObjectLimit)
	}
	return over, c.namespaces
}

func (l *loop) describe() string {
	r := &l.report
	what := r.Resource
	if r.Object != "" {
		what += fmt.Sprintf(" %q", r.Object)
	} else if len(r.Namespaces) > 0 {
		what += " in " + strings.Join(r.Namespaces, ", ")
	}
	// No count, so that clients can tell that it is the same warning.
	return fmt.Sprintf("%q writes %s more than %d times a minute: look for a controller that reacts to its own writes", r.User, what, l.limit)
}

func (l *loop) logTo(event *zerolog.Event) *zerolog.Event {
	return event.Str("user", l.report.User).Str("resource", l.report.Resource).Strs("namespaces", l.report.Namespaces).Bool("braked", l.report.Braked)
}

// Run ends the loops that have calmed down, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	for ticks := time.Tick(RetryAfter); ; {
		select {
		case <-ticks:
			t.tend(time.Now())
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) tend(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, l := range t.loops {
		if now.Sub(l.lastOver) >= time.Minute {
			delete(t.loops, key)
			l.logTo(t.log.Info()).Msg("write loop ended")
		}
	}
	for {
		key, c, ok := t.counters.GetOldest()
		if !ok || c.total(now) > 0 {
			return
		}
		t.counters.Remove(key)
	}
}

// Report lists the loops, the fastest first.
func (t *Tracker) Report() []status.WriteLoop {
	t.mu.Lock()
	defer t.mu.Unlock()
	loops := make([]status.WriteLoop, 0, len(t.loops))
	for _, l := range t.loops {
		l.report.WritesPerMinute = l.counter.total(time.Now())
		loops = append(loops, l.report)
	}
	slices.SortFunc(loops, func(a, b status.WriteLoop) int { return cmp.Compare(b.WritesPerMinute, a.WritesPerMinute) })
	return loops
}
