package usage

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

// The causes of upstream requests that are no answer's reason.
const (
	causeReview    = "review"
	causeDedicated = "dedicated"
)

// Answer is what a meter needs to know of how its request was answered.
type Answer struct {
	User, UserAgent string
	Source          source.Source
	Reason          source.Reason
	// OpensWatch is set for a watch that was accepted.
	OpensWatch bool
	// Took is the time until the headers. ClusterTook is the part of it that a forwarded request waited for the cluster.
	Took, ClusterTook time.Duration
}

// Meter counts for one request. The zero value is ready, and any goroutine may use it.
//
// It keeps the counts until a Table books it, which may come after Close, since a user's name can take a while to find.
// From then on an event or a write is two atomic additions: no lock, no clock and no allocation.
type Meter struct {
	row atomic.Pointer[row]
	own [quantities]atomic.Uint64

	// mu guards the rest, and is held while row is set.
	mu               sync.Mutex
	cause            string
	reviews, others  uint64
	watching, closed bool
}

// AddBytes counts a part of the answer's body.
func (m *Meter) AddBytes(n int) { m.add(bytes, uint64(n)) }

// AddEvents counts events of a watch.
func (m *Meter) AddEvents(n int) { m.add(events, uint64(n)) }

// Sent returns the request's own counts.
func (m *Meter) Sent() (byteCount, eventCount uint64) {
	return m.own[bytes].Load(), m.own[events].Load()
}

func (m *Meter) add(q quantity, n uint64) {
	r := m.row.Load()
	if r == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		r = m.row.Load()
	}
	m.own[q].Add(n)
	if r != nil {
		r.totals[q].Add(n)
	}
}

// AddUpstream counts a request that is sent to the cluster for this one.
func (m *Meter) AddUpstream(purpose traffic.Purpose) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if purpose == traffic.Review {
		m.reviews++
	} else {
		m.others++
	}
	m.passUpstreamLocked()
}

func (m *Meter) passUpstreamLocked() {
	if r := m.row.Load(); r != nil {
		r.addUpstream(causeReview, m.reviews)
		r.addUpstream(m.cause, m.others)
		m.reviews, m.others = 0, 0
	}
}

// attach takes over one of the row's open counts.
func (m *Meter) attach(r *row, answer Answer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cause, m.watching = string(answer.Reason), answer.OpensWatch
	r.totals[requests].Add(1)
	r.addLatency(answer)
	if answer.Source == source.Cache {
		r.totals[cached].Add(1)
	}
	if m.watching {
		r.watches.Add(1)
	}
	if m.watching && answer.Source == source.Cache {
		m.cause = causeDedicated
	}
	r.totals[bytes].Add(m.own[bytes].Load())
	r.totals[events].Add(m.own[events].Load())
	m.row.Store(r)
	m.passUpstreamLocked()
	if m.closed {
		m.releaseLocked(r)
	}
}

// Close says that the request is over. It must be called once.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if r := m.row.Load(); r != nil {
		m.releaseLocked(r)
	}
}

func (m *Meter) releaseLocked(r *row) {
	if m.watching {
		r.watches.Add(-1)
	}
	r.open.Add(-1)
}
