// Package writeloop notices consumers that write too fast, such as a controller that reacts to its own writes.
//
// It counts over a sliding minute, in bounded memory, and refuses a write only if the settings say to brake.
package writeloop

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// RetryAfter is the soonest that a count can fall.
	RetryAfter = metrics.MinuteStep
	// maxCounters bounds memory. The counters of a loop are the last that it would push out.
	maxCounters   = 50_000
	maxNamespaces = 10
)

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

// counter counts writes, and keeps the namespaces of the latest.
type counter struct {
	metrics.Minute
	namespaces []string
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
	return &Tracker{
		settings: cluster, log: log, began: began, braked: braked,
		counters: counters, loops: map[counterKey]*loop{},
	}
}

// Counts reports whether a write is one to count. It may read the request's body, and then replaces it.
func (t *Tracker) Counts(r *http.Request, target apipath.Target) bool {
	return t.settings.WriteLoop != settings.WriteLoopOff && !isExempt(target) && !isDryRun(r, target)
}

// Brake returns why a write is to be refused, or "".
// A refused write doesn't count, so the consumer keeps the limit's pace.
func (t *Tracker) Brake(w Write) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, now := t.loops[w.resourceKey()], time.Now()
	if l == nil || !l.report.Braked || l.counter.Total(now) <= l.limit {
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

// countLocked returns a loop if the write is past a limit,
// and the namespaces that the consumer has lately written to.
func (t *Tracker) countLocked(w Write, now time.Time) (over *loop, namespaces []string) {
	count := func(key counterKey, limit int) *counter {
		c, ok := t.counters.Get(key)
		if !ok {
			c = &counter{namespaces: []string{}}
			t.counters.Add(key, c)
		}
		total := c.Add(now)
		if limit > 0 && total > limit && over == nil {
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
	const format = "%q writes %s more than %d times a minute: look for a controller that reacts to its own writes"
	return fmt.Sprintf(format, r.User, what, l.limit)
}

func (l *loop) logTo(event *zerolog.Event) *zerolog.Event {
	return event.Str("user", l.report.User).Str("resource", l.report.Resource).
		Strs("namespaces", l.report.Namespaces).Bool("braked", l.report.Braked)
}

// Run ends the loops that have calmed down, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	ticks := time.Tick(RetryAfter)
	for {
		select {
		case <-ticks:
			t.sweep(time.Now())
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) sweep(now time.Time) {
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
		if !ok || c.Total(now) > 0 {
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
		l.report.WritesPerMinute = l.counter.Total(time.Now())
		loops = append(loops, l.report)
	}
	slices.SortFunc(loops, func(a, b status.WriteLoop) int {
		return cmp.Compare(b.WritesPerMinute, a.WritesPerMinute)
	})
	return loops
}
