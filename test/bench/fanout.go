package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// fanout is a crowd of watchers and the writes that they wait for.
type fanout struct {
	watchers
	// collection is listed first, as an informer would; the watches start at its version.
	collection string
	targets    []target
	// audience is how many watchers each write reaches.
	audience int
	rate     int
	duration time.Duration
	// settle is a pause between the opening of the watches and the measurement.
	settle time.Duration
}

// broadcast is a fanout in which every watcher has its own HTTP/2 connection and gets every event as JSON.
func (b *bench) broadcast(count, rate int, duration time.Duration) fanout {
	d := b.dataset(100)
	return fanout{
		watchers:   watchers{count: count, perConnection: 1, format: jsonFormat, path: func(int) string { return d.path() }},
		collection: d.path(), targets: d.targets(d.size), audience: count, rate: rate, duration: b.span(duration),
	}
}

// delivery is the outcome of a fanout.
type delivery struct {
	// cpu is in seconds for each event delivered, and p99 in seconds from the start of a write.
	cpu, p99 float64
	// share is the part of the events due that arrived.
	share, dropped float64
}

// attend opens a fanout's watches, and proves with one write that they are live.
func (b *bench) attend(s *server, f fanout) *crowd {
	var list struct {
		Metadata struct{ ResourceVersion string }
	}
	b.client(s).Get(f.collection+"?resourceVersion=0").Decode(b.t, &list)
	w := f.watchers
	w.path = func(i int) string {
		return bed.Query(f.path(i), "watch=true&resourceVersion="+list.Metadata.ResourceVersion)
	}
	c := b.gather(s, w)
	bed.Check(b.t, b.update(f.targets[0]))
	if !c.await(b.t.Context(), int64(f.audience), 20*time.Second) {
		b.t.Fatalf("%s gave the first event to %d of %d watchers", s.subject, c.delivered.Load(), f.audience)
	}
	bed.Sleep(b.t.Context(), f.settle)
	return c
}

func (b *bench) deliver(s *server, f fanout, c *crowd) delivery {
	defer b.profile(s, f.duration)()
	c.takeDelays()
	before, cpu := c.delivered.Load(), b.cpuMeter(s.pids...)
	due := b.write(f) * int64(f.audience)
	c.await(b.t.Context(), before+due, 5*time.Second)
	used, delivered := cpu(), float64(c.delivered.Load()-before)
	bed.Check(b.t, b.t.Context().Err())
	return delivery{cpu: used / delivered, p99: percentile(c.takeDelays(), 0.99), share: delivered / float64(due), dropped: float64(c.dropped.Load())}
}

// write keeps to the rate however slow the server is, and counts the writes that succeeded.
func (b *bench) write(f fanout) int64 {
	var written atomic.Int64
	var writes sync.WaitGroup
	interval := time.Second / time.Duration(f.rate)
	start := time.Now()
	for i := 0; i < int(f.duration/interval) && bed.Sleep(b.t.Context(), time.Until(start.Add(time.Duration(i)*interval))); i++ {
		writes.Go(func() {
			if err := b.update(f.targets[i%len(f.targets)]); err != nil {
				b.t.Logf("a write failed: %v", err)
				return
			}
			written.Add(1)
		})
	}
	writes.Wait()
	return written.Load()
}

func (b *bench) fanOut(subjects []subject, f fanout) map[subject]delivery {
	return each(b, subjects, func(b *bench, s *server) delivery { return b.deliver(s, f, b.attend(s, f)) })
}
