package usage

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/status"
)

func both(n uint64) status.Count { return status.Count{Minute: n, Total: n} }

func sharedWatch(user string) Answer {
	return Answer{User: user, Source: source.Cache, Reason: source.Shared, OpensWatch: true}
}

func write(table *Table, user, agent string) {
	var m Meter
	m.AddUpstream(traffic.Consumer)
	table.Book(&m, Answer{User: user, UserAgent: agent, Source: source.Forward, Reason: source.Write})
	m.AddBytes(1)
	m.Close()
}

func inBubble(t *testing.T, test func(*testing.T, *Table)) {
	synctest.Test(t, func(t *testing.T) {
		table := NewTable(&traffic.Counter{})
		go table.Run(t.Context())
		go table.Run(t.Context())
		test(t, table)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestNothingIsLostWhenTheNameComesLate(t *testing.T) {
	table := NewTable(&traffic.Counter{})
	var work sync.WaitGroup
	for range 50 {
		m := &Meter{}
		work.Go(func() { table.Book(m, sharedWatch("alice")) })
		work.Go(func() {
			m.AddUpstream(traffic.Review)
			m.AddUpstream(traffic.Review)
			m.AddUpstream(traffic.Consumer)
			for range 100 {
				m.AddEvents(1)
				m.AddBytes(2)
			}
			m.Close()
		})
	}
	work.Wait()
	want := []status.Usage{{
		User: "alice", Requests: both(50), Cached: both(50), Events: both(5000), Bytes: both(10_000), Load: both(550),
		Upstream: both(150),
		Causes:   []status.Cause{{Reason: "review", Requests: both(100)}, {Reason: "dedicated", Requests: both(50)}},
		Latency:  status.Latency{{Seconds: 0.0001, Requests: both(50)}},
	}}
	if got, _ := table.Report(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheOrderFollowsTheLastMinute(t *testing.T) {
	inBubble(t, func(t *testing.T, table *Table) {
		var watch Meter
		table.Book(&watch, sharedWatch("watcher"))
		for range 100 {
			write(table, "writer", "")
		}
		pass(50 * time.Second)
		watch.AddEvents(200)
		if rows, _ := table.Report(); rows[0].User != "writer" || rows[0].Upstream != both(100) {
			t.Errorf("within the minute: %+v", rows)
		}
		pass(10 * time.Second)
		rows, balance := table.Report()
		if rows[0].User != "watcher" || rows[0].Events != both(200) || rows[1].Upstream != (status.Count{Total: 100}) {
			t.Errorf("after it: %+v", rows)
		}
		if balance.Watches != 1 || balance.Requests != (status.Count{Total: 101}) {
			t.Errorf("the balance is %+v", balance)
		}
	})
}

func TestAFloodOfUserAgentsIsBoundedAndHidesNobodyHeavy(t *testing.T) {
	inBubble(t, func(t *testing.T, table *Table) {
		const rounds, flood = 4, 3 * maxIdleRows
		var watch Meter
		for round := range rounds {
			for range 10 {
				write(table, "heavy", strings.Repeat("é", 10_000))
			}
			for i := range flood {
				write(table, "flood", fmt.Sprint(round, "-", i))
			}
			if round == 0 {
				table.Book(&watch, sharedWatch("late"))
			}
			if len(table.all()) > 2*maxIdleRows+1 {
				t.Fatalf("%d rows", len(table.all()))
			}
			pass(metrics.MinuteStep)
		}
		watch.AddEvents(100)
		rows, balance := table.Report()
		if len(rows) != maxReported+1 || rows[0].User != "heavy" || rows[1].User != "late" || len(rows[0].UserAgent) > 300 {
			t.Fatalf("%d rows, which begin with %+v", len(rows), rows[:2])
		}
		const writes = rounds * (flood + 10)
		upstream := sum(status.Usage{}, rows).Upstream
		if balance.Requests != both(writes+1) || balance.Bytes != both(writes) || upstream != both(writes) {
			t.Errorf("of %d writes the balance is %+v, and %v went upstream", writes, balance, upstream)
		}
		pass(time.Minute)
		if _, balance = table.Report(); balance.Requests != (status.Count{Total: writes + 1}) {
			t.Errorf("a minute later the balance is %+v", balance)
		}
	})
}

func TestLatencyIsKeptForEachPeriodAndOnlyAForwardedRequestHasAnAddedDelay(t *testing.T) {
	inBubble(t, func(t *testing.T, table *Table) {
		const ms = time.Millisecond
		table.Book(&Meter{}, Answer{Source: source.Forward, Took: 2500 * ms, ClusterTook: 2499 * ms})
		pass(time.Minute)
		for range 9 {
			table.Book(&Meter{}, Answer{Source: source.Cache, Took: 12 * ms})
		}
		_, balance := table.Report()
		minute, total := func(c status.Count) uint64 { return c.Minute }, func(c status.Count) uint64 { return c.Total }
		got := []time.Duration{
			balance.Latency.Percentile(50, total), balance.Latency.Percentile(99, total),
			balance.Latency.Percentile(99, minute), balance.Added.Percentile(99, total), balance.Added.Percentile(50, minute),
		}
		if want := []time.Duration{15 * ms, 3 * time.Second, 15 * ms, ms, 0}; !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestThoseWhoUseTheCachePayForTheProxysOwnRequests(t *testing.T) {
	writer := status.Usage{Requests: both(50), Upstream: both(50)}
	reader := status.Usage{Requests: both(7), Cached: both(7)}
	rows := []status.Usage{reader, writer, reader, reader}
	shareOverhead(rows, status.Count{Minute: 40, Total: 150})
	for i, want := range []uint64{33, 0, 34, 33} {
		if rows[i].Overhead != (status.Count{Total: want}) {
			t.Errorf("row %d pays %+v, want %d in all", i, rows[i].Overhead, want)
		}
	}
	rows = []status.Usage{writer}
	if shareOverhead(rows, both(60)); rows[0].Overhead != both(10) {
		t.Errorf("a sole writer pays %+v", rows[0].Overhead)
	}
}

func TestAnEventAllocatesNothing(t *testing.T) {
	var m Meter
	NewTable(&traffic.Counter{}).Book(&m, sharedWatch("alice"))
	if allocations := testing.AllocsPerRun(100, func() { m.AddEvents(1); m.AddBytes(500) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// All watches are one user's, which is the worst case: they share a row.
func BenchmarkEvent(b *testing.B) {
	table := NewTable(&traffic.Counter{})
	b.RunParallel(func(pb *testing.PB) {
		var m Meter
		table.Book(&m, sharedWatch("alice"))
		for pb.Next() {
			m.AddEvents(1)
			m.AddBytes(500)
		}
	})
}

func BenchmarkRequest(b *testing.B) {
	table := NewTable(&traffic.Counter{})
	for b.Loop() {
		write(table, "alice", "kubectl")
	}
}
