// Soak keeps 200 consumers on one proxy process while it writes to 20 kinds, restarts the API server
// and breaks the way to it. It fails if a consumer diverges, or if the proxy's goroutines or heap keep growing.
//
// It then runs the pressure cases, in each of which a proxy with capped memory must stay within it and be fair.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	// minRounds gives each third of a short run two samples.
	minRounds = 6
	maxRound  = 30 * time.Second
)

// The history is small, so that it is full within the first round. The timers let faults be noticed within one.
var proxyFlags = []string{
	"--profiling", "--history-age=10s", "--history-bytes=256Ki",
	"--dead-connection-timeout=6s", "--silence-timeout=8s", "--drift-check-interval=30s", "--authorization-ttl=20s",
}

func main() {
	flags := flag.NewFlagSet("soak", flag.ExitOnError)
	duration := flags.Duration("duration", 10*time.Minute, fmt.Sprintf("how long to go on, once all has started; there are at least %d rounds", minRounds))
	seed := flags.Uint64("seed", 0, "decides the order of faults, writes and careless consumers, but not their timing; 0 picks one")
	only := flags.String("only", "", "a regular expression for the parts to run: chaos, and the names of the pressure cases")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	parts, err := regexp.Compile(*only)
	if flags.NArg() > 0 || *duration <= 0 || err != nil {
		fmt.Fprintln(os.Stderr, "soak takes no arguments, a -duration above zero, and a regular expression for -only")
		os.Exit(2)
	}
	if *seed == 0 {
		*seed = uint64(rand.Uint32()) + 1
	}

	fmt.Printf("seed %d\n", *seed)
	finished := false
	code := bed.Main(func(t bed.T) {
		if parts.MatchString("chaos") && !bed.Scope(t, func(t bed.T) { start(t, *seed).run(*duration) }) {
			t.Errorf("the chaos run failed")
		}
		runPressure(t, parts, *seed)
		finished = t.Context().Err() == nil
	})
	if code != 0 || !finished {
		fmt.Printf("FAILED or interrupted, with -seed %d\n", *seed)
		os.Exit(1)
	}
	fmt.Println("PASSED")
}

type soak struct {
	t      bed.T
	direct *bed.Client
	proxy  *bed.Proxy
	chaos  *chaos
	writer *writer
	crowd  *crowd
}

func start(t bed.T, seed uint64) *soak {
	cluster := bed.StartCluster(t)
	requests := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	sockets := relay.StartTCP(t, requests.Endpoint)
	s := &soak{t: t, direct: cluster.Client(bed.Admin), proxy: bed.StartProxy(t, sockets.Endpoint, proxyFlags...)}
	s.chaos = &chaos{ctx: t.Context(), random: rand.New(rand.NewPCG(seed, 1)), cluster: cluster, requests: requests, sockets: sockets}

	kinds := createKinds(s.direct)
	s.writer = startWriter(t, s.direct, kinds, rand.New(rand.NewPCG(seed, 2)))
	s.crowd = gather(t, cluster, s.proxy, kinds)
	fmt.Printf("%d consumers of %d kinds, on watchproxy process %d\n\n", len(s.crowd.members), len(kinds), s.proxy.Pid())
	return s
}

// run is rounds of faults under steady writes, each with a checkpoint at its end.
func (s *soak) run(duration time.Duration) {
	const row = "%7v %7v %7v %11v %9v  %v\n"
	fmt.Printf(row, "time", "writes", "410s", "goroutines", "heap MiB", "faults")
	var samples []sample
	for began := time.Now(); len(samples) < minRounds || time.Since(began) < duration; {
		// The rest of a round is for recovery.
		faults := s.chaos.strikeFor(min(maxRound, duration/minRounds) * 2 / 3)
		now, writes := s.checkpoint()
		samples = append(samples, now)
		fmt.Printf(row, time.Since(began).Round(time.Second), writes, s.crowd.expiries(), now.goroutines, fmt.Sprintf("%.1f", now.heap/mebibyte), faults)
		if s.t.Failed() {
			return
		}
	}
	fmt.Println()
	checkLevel(s.t, samples)
}

// checkpoint holds the writes until every consumer matches the cluster, and measures the proxy.
func (s *soak) checkpoint() (now sample, writes int) {
	writes = s.writer.pause()
	defer s.writer.resume()
	if !s.proxy.Running() {
		s.t.Fatalf("the proxy has exited")
	}
	s.crowd.waitConverged(s.direct)

	// No fault here loses an event or rewinds the cluster, so a reset is the proxy's own mistake, which a relist would hide.
	metrics := s.proxy.Metrics()
	for _, counter := range []string{"watchproxy_stream_resets_total", "watchproxy_panics_total"} {
		if count := metrics.Sum(counter); count > 0 {
			s.t.Errorf("%s is %v", counter, count)
		}
	}
	return measure(s.t, s.proxy), writes
}
