package cache

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds the simulation runs")
	firstSeed = flag.Uint64("first-seed", 1, "the first of them")
)

// TestEveryConsumerConvergesOrIsTold runs random writes and faults against two replicas, in
// virtual time. A seed fixes what is done and when; back-off and scheduling still vary.
func TestEveryConsumerConvergesOrIsTold(t *testing.T) {
	const shards = 2
	counters := metrics.New(nil)
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + shard; seed < *firstSeed+*seeds && !t.Failed(); seed += shards {
				synctest.Test(t, func(t *testing.T) { simulate(t, seed, counters) })
			}
		})
	}
}

const (
	simulatedSteps     = 30
	simulatedConsumers = 4
	// calm is long enough for every party to reconnect, and for every consumer to read what it has been sent.
	calm = 6 * time.Second
)

type replica struct {
	cache *Cache
	link  *link
	// evictions counts the times that its stream was stopped.
	evictions *atomic.Int64
}

type simulation struct {
	t     *testing.T
	seed  uint64
	rand  *rand.Rand
	model *model
	// direct is the consumers' own way to the model, for their dedicated watches and forwarded lists.
	direct    *link
	replicas  []replica
	consumers []*consumer

	mu     sync.Mutex
	trace  []string
	faulty bool
}

func (s *simulation) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trace = append(s.trace, fmt.Sprintf(format, args...))
}

func (s *simulation) fail(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.t.Failed() {
		s.t.Errorf("%s\nseed %d: %s", strings.Join(s.trace, "\n"), s.seed, fmt.Sprintf(format, args...))
	}
}

// isFaulty reports whether consumers are to misbehave.
func (s *simulation) isFaulty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faulty
}

func (s *simulation) setFaulty(faulty bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faulty = faulty
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func simulate(t *testing.T, seed uint64, counters *metrics.Metrics) {
	s := &simulation{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), faulty: true}
	s.model = newModel(pick(s.rand, "things", "things", "events"))
	s.direct = &link{model: s.model, allowance: -1}
	ctx, cancel := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()

	cluster := settings.DefaultCluster()
	cluster.Streams.MaxBackoff, cluster.Streams.DriftCheckInterval = 500*time.Millisecond, 0
	if s.model.resource != "events" {
		cluster.Streams.HistoryBytes = pick[int64](s.rand, 1000, 1<<20, 1<<20)
	}
	for range 2 {
		r := replica{link: &link{model: s.model, allowance: -1}, evictions: new(atomic.Int64)}
		r.cache = New(Options{
			Own: r.link, Identity: func() string { return "" }, Settings: cluster,
			Budget: NewBudget(1<<30, 10), Log: zerolog.Nop(), Metrics: counters,
		})
		s.replicas = append(s.replicas, r)
		tasks.Go(func() { r.cache.Run(ctx) })
	}
	s.writeSome(4)
	for i := range uint64(simulatedConsumers) {
		c := newConsumer(s, i)
		s.consumers = append(s.consumers, c)
		tasks.Go(func() { c.run(ctx) })
	}

	for range simulatedSteps {
		time.Sleep(pick(s.rand, 0, time.Millisecond, 50*time.Millisecond, 400*time.Millisecond))
		s.step()
	}
	s.settle()
	for _, c := range s.consumers {
		if held, want := c.holding(), s.model.state(s.model.current(), c.selector); !maps.Equal(held, want) {
			s.fail("consumer %d holds %v, and the cluster %v", c.id, held, want)
		}
	}
}

var names = []string{"a", "b", "c", "d", "e"}

func (s *simulation) name() string { return pick(s.rand, names...) }

func (s *simulation) writeSome(most int) {
	for range 1 + s.rand.IntN(most) {
		switch name := s.name(); {
		case s.rand.IntN(3) > 0:
			colour := pick(s.rand, "red", "blue")
			s.model.put(name, colour)
			s.note("%d: put %s %s", s.model.current(), name, colour)
		case s.model.resource == "events":
			expired := []string{name, s.name(), s.name()}
			s.model.remove(expired...)
			s.note("%d: delete %v", s.model.current(), expired)
		default:
			s.model.remove(name)
			s.note("%d: delete %s", s.model.current(), name)
		}
	}
}

func (s *simulation) links() []*link {
	return []*link{s.replicas[0].link, s.replicas[1].link, s.direct}
}

func (s *simulation) step() {
	m, index := s.model, s.rand.IntN(len(s.replicas))
	l := s.replicas[index].link
	switch dice := s.rand.IntN(100); {
	case dice < 6 && m.resource == "events":
		s.cutAmidDeletions(index)
	case dice < 42:
		s.writeSome(3)
	case dice < 45:
		s.evict(index)
	case dice < 50:
		m.update(func() { m.version++ }) // a write to another resource
	case dice < 56:
		m.update(func() { m.bookmarks++ })
	case dice < 62:
		l = pick(s.rand, s.links()...)
		m.update(func() { l.cuts++ })
	case dice < 70:
		s.note("link %d fails in the midst of events", index)
		allowance := 1 + s.rand.IntN(3)
		m.update(func() { l.allowance = allowance })
	case dice < 80:
		s.note("link %d is up", index)
		m.update(func() { l.down = false })
	case dice < 97:
		// The replica misses writes, and the cluster forgets some or all of them.
		m.update(func() { l.down = true })
		s.writeSome(6)
		kept, up := pick[uint64](s.rand, 0, 0, 1, 3), s.rand.IntN(3) > 0
		m.update(func() { m.expired, l.down = max(m.expired, m.version-kept), !up; l.cuts++ })
		s.note("link %d missed those, and is up: %v; all but %d versions have expired", index, up, kept)
	default:
		s.rewind()
	}
}

// cutAmidDeletions lets a replica hear of only one of the Events that expire together.
func (s *simulation) cutAmidDeletions(index int) {
	synctest.Wait()
	s.model.update(func() { s.replicas[index].link.allowance = 1 })
	s.model.remove(names...)
	s.note("%d: delete all, and link %d fails in their midst", s.model.current(), index)
	if s.rand.IntN(3) == 0 {
		s.evict(index)
	}
}

// evict stops a replica's stream, as a merge or a lack of memory does.
// It keeps clear of a consumer that has dropped among Events, and needs that stream's history.
func (s *simulation) evict(index int) {
	synctest.Wait()
	if slices.ContainsFunc(s.consumers, func(c *consumer) bool { return c.needsHistory.Load() }) {
		return
	}
	s.note("replica %d evicts its stream", index)
	s.replicas[index].evictions.Add(1)
	c := s.replicas[index].cache
	for _, stream := range c.streams() {
		c.retire(stream, errMoved)
	}
}

// rewind restores a backup. It keeps clear of the two cases that can't be covered: the cluster
// overtakes a consumer that is away, or a consumer has dropped among deletions that the restore undoes.
func (s *simulation) rewind() {
	synctest.Wait()
	if slices.ContainsFunc(s.consumers, (*consumer).isTorn) {
		return
	}
	s.setFaulty(false)
	m, back := s.model, 1+s.rand.Uint64N(5)
	m.update(func() {
		m.version = max(m.version-back, 10)
		m.expired = m.version
		m.writes = slices.DeleteFunc(m.writes, func(w write) bool { return w.version > m.version })
		for _, l := range s.links() {
			l.cuts++
		}
	})
	s.note("rewind to %d", m.current())
	s.settle()
	s.setFaulty(true)
}

func (s *simulation) settle() {
	s.setFaulty(false)
	s.model.update(func() {
		for _, l := range s.links() {
			l.down, l.allowance = false, -1
		}
	})
	time.Sleep(calm)
	synctest.Wait()
}
