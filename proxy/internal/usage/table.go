// Package usage keeps count of who asks a cluster's proxy for what, and of what that costs the cluster.
//
// Each request has a Meter, which a Table books to the row of its user and user agent. The table is bounded, since
// consumers make up user agents. What it has no row for is added to one row of others, so the sums stay whole.
package usage

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/status"
)

// The users of rows that are nobody's in particular.
const (
	Unidentified = "<unidentified>"
	others       = "<others>"
)

const (
	// maxIdleRows is how many rows with no open request outlast a step. As many may be added during one.
	// A watch always gets a row, since it is booked once for hours, and --max-watches bounds those.
	maxIdleRows = 500
	// maxReported keeps /status small.
	maxReported = 200
	// maxTextBytes is above any real name or user agent.
	maxTextBytes = 256
)

// Table is the usage of one cluster. It is safe for concurrent use.
type Table struct {
	upstream *traffic.Counter
	others   *row

	// index guards rows and added. Each request takes it once, so nothing slow is done under it.
	index sync.Mutex
	rows  map[key]*row
	added int

	// mu keeps a report from seeing half a step, and guards the rest.
	mu                                      sync.Mutex
	slid                                    time.Time
	own, forConsumers, reviews, bytesSeries series
}

// NewTable returns the table of the cluster whose traffic is given, and starts nothing.
func NewTable(upstream *traffic.Counter) *Table {
	return &Table{upstream: upstream, others: &row{key: key{user: others}}, rows: map[key]*row{}, slid: time.Now()}
}

// Book adds a request to its row, with what its meter has counted and will count. It is called once for a meter.
func (t *Table) Book(m *Meter, answer Answer) {
	m.attach(t.open(key{Clip(answer.User), Clip(answer.UserAgent)}, answer.OpensWatch), answer)
}

func (t *Table) open(k key, isWatch bool) *row {
	t.index.Lock()
	defer t.index.Unlock()
	r := t.rows[k]
	switch {
	case r != nil:
	case t.added >= maxIdleRows && !isWatch:
		r = t.others
	default:
		// The texts are parts of a request's headers, which they would keep in memory.
		r = &row{key: key{strings.Clone(k.user), strings.Clone(k.agent)}}
		t.rows[r.key] = r
		t.added++
	}
	r.open.Add(1)
	return r
}

// Clip cuts a consumer's text to a length that is fit for the status.
func Clip(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
}

// Run moves the last minute along until ctx ends. Two may run at once, as while a backend is replaced.
func (t *Table) Run(ctx context.Context) {
	for ticks := time.Tick(metrics.MinuteStep); ; {
		t.step()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (t *Table) step() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Half a step early is on time: a tick may come just before or after the moment that is due.
	for ; time.Since(t.slid) > metrics.MinuteStep/2; t.slid = t.slid.Add(metrics.MinuteStep) {
		t.own.slide(t.upstream.Requests(traffic.Own))
		t.forConsumers.slide(t.upstream.Requests(traffic.Consumer))
		t.reviews.slide(t.upstream.Requests(traffic.Review))
		t.bytesSeries.slide(t.upstream.Bytes())
		t.others.slide()
		rows := t.all()
		for _, r := range rows {
			r.slide()
		}
		t.trimLocked(rows)
	}
}

func (t *Table) all() []*row {
	t.index.Lock()
	defer t.index.Unlock()
	return slices.Collect(maps.Values(t.rows))
}

// trimLocked merges the lightest idle rows into the others.
func (t *Table) trimLocked(rows []*row) {
	idle := slices.DeleteFunc(rows, func(r *row) bool { return r.open.Load() > 0 })
	var lightest []status.Usage
	if len(idle) > maxIdleRows {
		lightest = ranked(idle)[maxIdleRows:]
	}
	t.index.Lock()
	defer t.index.Unlock()
	t.added = 0
	for _, u := range lightest {
		if r := t.rows[key{u.User, u.UserAgent}]; r.open.Load() == 0 {
			delete(t.rows, r.key)
			t.others.absorb(r)
		}
	}
}

func ranked(rows []*row) []status.Usage {
	usages := make([]status.Usage, len(rows))
	for i, r := range rows {
		usages[i] = r.report()
	}
	slices.SortFunc(usages, heaviestFirst)
	return usages
}

// Report returns the heaviest rows first, and then the sum of the others if there are any.
func (t *Table) Report() ([]status.Usage, status.Balance) {
	t.mu.Lock()
	defer t.mu.Unlock()
	usages := ranked(t.all())
	shown := min(len(usages), maxReported)
	rest := sum(t.others.report(), usages[shown:])
	usages = usages[:shown]
	for i := range usages {
		usages[i] = sum(usages[i], nil)
	}
	if rest.Requests.Total > 0 {
		usages = append(usages, rest)
	}

	asked := sum(status.Usage{}, usages)
	b := status.Balance{
		Watches: asked.Watches, Requests: asked.Requests, Bytes: asked.Bytes, Latency: asked.Latency, Added: asked.Added,
		UpstreamWatches: t.upstream.Watches(), UpstreamBytes: t.bytesSeries.count(t.upstream.Bytes()),
		ForConsumers: t.forConsumers.count(t.upstream.Requests(traffic.Consumer)),
		Reviews:      t.reviews.count(t.upstream.Requests(traffic.Review)),
		Own:          t.own.count(t.upstream.Requests(traffic.Own)),
	}
	b.UpstreamRequests = b.ForConsumers.Plus(b.Reviews).Plus(b.Own)
	shareOverhead(usages, b.UpstreamRequests)
	return usages, b
}
