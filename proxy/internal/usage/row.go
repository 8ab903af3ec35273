package usage

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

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
	// causes is short, since the reasons are a closed set.
	causes []cause
}

type cause struct {
	reason string
	total  uint64
	series
}

func (r *row) addUpstream(reason string, n uint64) {
	if n == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.causeLocked(reason).total += n
}

func (r *row) causeLocked(reason string) *cause {
	at := slices.IndexFunc(r.causes, func(c cause) bool { return c.reason == reason })
	if at < 0 {
		at, r.causes = len(r.causes), append(r.causes, cause{reason: reason})
	}
	return &r.causes[at]
}

func (r *row) slide() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for q := range quantities {
		r.series[q].slide(r.totals[q].Load())
	}
	for i := range r.causes {
		r.causes[i].slide(r.causes[i].total)
	}
}

// absorb adds a row that has left the table, with its past.
func (r *row) absorb(gone *row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	addPast := func(to, from *series) {
		for step, total := range from.past {
			to.past[step] += total
		}
	}
	for q := range quantities {
		r.totals[q].Add(gone.totals[q].Load())
		addPast(&r.series[q], &gone.series[q])
	}
	gone.mu.Lock() // a review may outlast its request
	defer gone.mu.Unlock()
	for _, theirs := range gone.causes {
		ours := r.causeLocked(theirs.reason)
		ours.total += theirs.total
		addPast(&ours.series, &theirs.series)
	}
}

func (r *row) report() status.Usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := func(q quantity) status.Count { return r.series[q].count(r.totals[q].Load()) }
	u := status.Usage{
		User: r.user, UserAgent: r.agent, Watches: int(r.watches.Load()),
		Cached: count(cached), Requests: count(requests), Bytes: count(bytes), Events: count(events),
	}
	for _, c := range r.causes {
		u.Causes = append(u.Causes, status.Cause{Reason: c.reason, Requests: c.count(c.total)})
	}
	return completed(u)
}

// completed fills in what follows from the counts.
func completed(u status.Usage) status.Usage {
	u.Load = status.Count{
		Minute: u.Requests.Minute + u.Events.Minute/eventsPerRequest + u.Bytes.Minute/bytesPerRequest,
		Total:  u.Requests.Total + u.Events.Total/eventsPerRequest + u.Bytes.Total/bytesPerRequest,
	}
	u.Upstream = status.Count{}
	for _, c := range u.Causes {
		u.Upstream = plus(u.Upstream, c.Requests)
	}
	if u.Causes == nil {
		u.Causes = []status.Cause{}
	}
	slices.SortFunc(u.Causes, func(a, b status.Cause) int {
		return cmp.Or(descending(a.Requests, b.Requests), cmp.Compare(a.Reason, b.Reason))
	})
	return u
}

// sum returns the first row with the counts of the others added.
func sum(first status.Usage, more []status.Usage) status.Usage {
	for _, u := range more {
		first.Watches += u.Watches
		first.Requests, first.Cached = plus(first.Requests, u.Requests), plus(first.Cached, u.Cached)
		first.Bytes, first.Events = plus(first.Bytes, u.Bytes), plus(first.Events, u.Events)
		for _, c := range u.Causes {
			at := slices.IndexFunc(first.Causes, func(known status.Cause) bool { return known.Reason == c.Reason })
			if at < 0 {
				first.Causes = append(first.Causes, c)
			} else {
				first.Causes[at].Requests = plus(first.Causes[at].Requests, c.Requests)
			}
		}
	}
	return completed(first)
}

func descending(a, b status.Count) int {
	return cmp.Or(cmp.Compare(b.Minute, a.Minute), cmp.Compare(b.Total, a.Total))
}

func heaviestFirst(a, b status.Usage) int {
	return cmp.Or(descending(a.Load, b.Load), cmp.Compare(a.User, b.User), cmp.Compare(a.UserAgent, b.UserAgent))
}
