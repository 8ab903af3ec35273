package cache

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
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
	counters := metrics.New()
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
	// maxRequests bounds what a replica may send upstream in any costWindow. Most of it is for consumers that
	// drop and come back at once; a stream that retried without a back-off would pass it in no time.
	maxRequests = 250
	costWindow  = 2 * time.Second
	ample       = 1 << 30
)

type replica struct {
	cache *Cache
	link  *kubetest.Link
	// evictions counts the times that its streams were stopped.
	evictions *atomic.Int64
}

type simulation struct {
	t         *testing.T
	seed      uint64
	rand      *rand.Rand
	model     *kubetest.Cluster
	settings  settings.Cluster
	maxBytes  int64
	encodings []wire.Encoding
	// direct is the consumers' own way to the model, for their dedicated watches and forwarded lists.
	direct    *kubetest.Link
	replicas  []replica
	consumers []*consumer

	mu     sync.Mutex
	trace  []string
	faulty bool
}

func (s *simulation) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trace = append(s.trace, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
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

func (s *simulation) hasEvents() bool { return s.model.Resource == "events" }

func unnamed() string { return "" }

func simulate(t *testing.T, seed uint64, counters *metrics.Metrics) {
	s := &simulation{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), faulty: true}
	s.model = kubetest.NewCluster(pick(s.rand, "pods", "pods", "events"))
	s.direct = s.model.NewLink()
	ctx, cancel := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()

	s.configure()
	for range 2 {
		r := replica{link: s.model.NewLink(), evictions: new(atomic.Int64)}
		r.cache = New(Options{
			Own: read.Own{Transport: &metered{simulation: s, link: r.link}}, Rules: sharingAll(s.settings),
			Identity: unnamed, Budget: budget.New(s.maxBytes, 10), Metrics: counters,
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
		if c.mustStartAgain() { // a watch that falls silent at an expired version is told only now
			time.Sleep(time.Second)
			synctest.Wait()
		}
		if held, want := c.holding(), s.model.State(s.model.Version(), c.selection); !maps.Equal(held, want) {
			s.fail("consumer %d holds %v, and the cluster %v", c.id, held, want)
		}
	}
	cancel()
	tasks.Wait()
	for i, r := range s.replicas {
		if left := r.cache.watchers.Budget.Bytes(); left != 0 {
			s.fail("replica %d has stopped, and its budget still counts %d bytes", i, left)
		}
	}
}

// configure picks the settings and each replica's memory.
func (s *simulation) configure() {
	s.settings, s.maxBytes = settings.DefaultCluster(), ample
	tuning := &s.settings.Streams
	tuning.MaxBackoff, tuning.NotFoundTimeout = 500*time.Millisecond, time.Second
	tuning.DriftCheckInterval = pick(s.rand, 0, 2*time.Second)
	tuning.MergeNamespaces = pick(s.rand, 0, 2)
	s.encodings = pick(s.rand, []wire.Encoding{wire.JSON}, []wire.Encoding{wire.Protobuf},
		[]wire.Encoding{wire.JSON, wire.Protobuf})
	tuning.MergeSelectors = pick(s.rand, 1, 1, 2, 5)
	tuning.SilenceTimeout = pick(s.rand, 5*time.Second, tuning.SilenceTimeout)
	if s.hasEvents() { // some of whose consumers need the history
		tuning.MergeSelectors = 1
		return
	}
	tuning.HistoryBytes = pick[int64](s.rand, 1000, 1<<20, 1<<20)
	s.maxBytes = pick[int64](s.rand, 1500, 4000, ample, ample)
}

// metered is a replica's link, which fails the seed if the replica sends too much.
type metered struct {
	*simulation
	link *kubetest.Link

	mu sync.Mutex
	// sent has the times of the last maxRequests requests, in a ring.
	sent  [maxRequests]time.Time
	count int
}

func (m *metered) RoundTrip(r *http.Request) (*http.Response, error) {
	m.mu.Lock()
	slot := &m.sent[m.count%maxRequests]
	took := time.Since(*slot)
	*slot, m.count = time.Now(), m.count+1
	m.mu.Unlock()
	if took < costWindow {
		m.fail("a replica sent over %d requests in %v", maxRequests, took)
		time.Sleep(costWindow) // virtual time stands still while a goroutine spins
	}
	return m.link.RoundTrip(r)
}
