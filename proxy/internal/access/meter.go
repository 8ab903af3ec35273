package access

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/status"
)

// cause is why the cluster is asked. The set is closed, so it can be a metric's label.
type cause string

const (
	causeRead       cause = "read"
	causeWiden      cause = "widen"
	causeCredential cause = "credential"
	causeExpiry     cause = "expiry"
	causeRBAC       cause = "rbac-change"
	causeOutage     cause = "outage"
	causeRevoked    cause = "revoked"
	causeName       cause = "name"
)

func (c cause) isRead() bool { return c == causeRead || c == causeWiden }

var causes = []struct {
	cause
	detail string
}{
	{causeRead, "a read had no recent decision"},
	{causeWiden, "one wide question was asked in place of many narrow ones"},
	{causeCredential, "the cluster said whom a credential stands for, in place of reviews"},
	{causeExpiry, "an open watch's decision was about to lapse"},
	{causeRBAC, "a change to RBAC may have taken the right away"},
	{causeOutage, "the cluster had been out of contact"},
	{causeRevoked, "the credential's user or groups changed, or the settings did, or a related question was refused"},
	{causeName, "a consumer's name was looked up, for the status, the log or a view"},
}

// meter counts the requests that access checks cost a cluster.
type meter struct {
	// counter has the labels result and cause.
	counter *prometheus.CounterVec

	mu      sync.Mutex
	byCause map[cause]*tally
}

type tally struct {
	total  uint64
	minute metrics.Minute
}

func newMeter(counter *prometheus.CounterVec) *meter {
	return &meter{counter: counter, byCause: map[cause]*tally{}}
}

func (m *meter) count(why cause, verdict Verdict) {
	m.counter.WithLabelValues(string(verdict), string(why)).Inc()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byCause[why] == nil {
		m.byCause[why] = &tally{}
	}
	m.byCause[why].total++
	m.byCause[why].minute.Add(time.Now())
}

func (m *meter) report() []status.Reviews {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := []status.Reviews{}
	for _, c := range causes {
		if t := m.byCause[c.cause]; t != nil {
			rows = append(rows, status.Reviews{
				Cause: string(c.cause), Detail: c.detail, PerMinute: t.minute.Total(time.Now()), Total: t.total,
			})
		}
	}
	return rows
}
