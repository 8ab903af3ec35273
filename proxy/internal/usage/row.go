package usage

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// One request weighs as much as so many events or bytes: a rough rule, which only decides the order of rows.
const (
	eventsPerRequest = 10
	bytesPerRequest  = 100 << 10
)

type quantity int

const (
	requests quantity = iota
	cached
	bytes
	events
	quantities
)

type key struct{ user, agent string }

// row is the usage of one key.
type row struct {
	key
	totals  [quantities]atomic.Uint64
	watches atomic.Int64
	// open counts the meters that add to the row. It rises only under the table's index lock.
	open atomic.Int64

	// mu guards the rest. No event takes it.
	mu     sync.Mutex
	series [quantities]series
	causes tallies[string]
	// latency and added are histograms, by each bucket's bound.
	latency, added tallies[time.Duration]
}

func (r *row) addUpstream(reason string, n uint64) {
	if n == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.causes.of(reason).total += n
}

func (r *row) addLatency(answer Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latency.of(boundOf(answer.Took)).total++
	if answer.Source == source.Forward && answer.ClusterTook > 0 {
		r.added.of(boundOf(answer.Took-answer.ClusterTook)).total++
	}
}

func (r *row) slide() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for q := range quantities {
		r.series[q].slide(r.totals[q].Load())
	}
	r.causes.slide()
	r.latency.slide()
	r.added.slide()
}

// absorb adds a row that has left the table, with its past.
func (r *row) absorb(gone *row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for q := range quantities {
		r.totals[q].Add(gone.totals[q].Load())
		r.series[q].absorb(&gone.series[q])
	}
	gone.mu.Lock() // a review may outlast its request
	defer gone.mu.Unlock()
	r.causes.absorb(gone.causes)
	r.latency.absorb(gone.latency)
	r.added.absorb(gone.added)
}

// report leaves the causes and the buckets in no order: sum sorts them.
func (r *row) report() status.Usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := func(q quantity) status.Count { return r.series[q].count(r.totals[q].Load()) }
	u := status.Usage{
		User: r.user, UserAgent: r.agent, Watches: int(r.watches.Load()),
		Cached: count(cached), Requests: count(requests), Bytes: count(bytes), Events: count(events),
		Latency: histogram(r.latency), Added: histogram(r.added),
	}
	u.Load = status.Count{
		Minute: u.Requests.Minute + u.Events.Minute/eventsPerRequest + u.Bytes.Minute/bytesPerRequest,
		Total:  u.Requests.Total + u.Events.Total/eventsPerRequest + u.Bytes.Total/bytesPerRequest,
	}
	for _, c := range r.causes {
		sent := c.count(c.total)
		u.Causes, u.Upstream = append(u.Causes, status.Cause{Reason: c.key, Requests: sent}), u.Upstream.Plus(sent)
	}
	return u
}

// sum returns the first row with the counts of the others added, and its causes and buckets in order.
func sum(first status.Usage, more []status.Usage) status.Usage {
	first = first.Plus(status.Usage{})
	for _, u := range more {
		first = first.Plus(u)
	}
	return first
}

func heaviestFirst(a, b status.Usage) int {
	return cmp.Or(b.Load.Compare(a.Load), cmp.Compare(a.User, b.User), cmp.Compare(a.UserAgent, b.UserAgent))
}
