package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// bench is what a row works with.
type bench struct {
	options
	t       bed.T
	row     string
	cluster *bed.Cluster
	admin   *bed.Client
	// consumer may read everything, and is subject to RBAC and to priority and fairness.
	consumer bed.User
	datasets map[datasetKey]dataset
	profiles map[string]int
	// proxyFlags are added to those of each proxy that the row starts.
	proxyFlags []string
}

func newBench(t bed.T, o options, serverFlags ...string) *bench {
	b := &bench{options: o, t: t, datasets: map[datasetKey]dataset{}, profiles: map[string]int{}}
	b.cluster = bed.StartCluster(t, serverFlags...)
	b.admin = b.cluster.Client(bed.Admin)
	b.consumer = b.cluster.NewUser()
	b.admin.Grant(b.consumer, "", bed.Read("*.*"))
	return b
}

// in returns a copy whose failures and cleanups belong to a part of the run.
func (b *bench) in(t bed.T, row string) *bench {
	part := *b
	part.t, part.row, part.admin = t, row, b.admin.For(t)
	return &part
}

// count scales a number of things.
func (b *bench) count(n int) int { return max(1, int(math.Round(float64(n)*b.scale))) }

// span scales the length of a measurement.
func (b *bench) span(d time.Duration) time.Duration {
	return max(time.Second, time.Duration(float64(d)*min(1, b.scale)).Round(time.Second))
}

// part runs a piece of a row and stops what it started. If the piece fails, so does the row.
func (b *bench) part(run func(*bench)) {
	if !bed.Scope(b.t, func(t bed.T) { run(b.in(t, b.row)) }) || b.t.Context().Err() != nil {
		b.t.Fatalf("a measurement of row %s failed", b.row)
	}
}

// each starts the subjects one after another, and measures each alone.
func each[R any](b *bench, subjects []subject, measure func(*bench, *server) R) map[subject]R {
	results := map[subject]R{}
	for _, s := range subjects {
		b.part(func(b *bench) { results[s] = measure(b, b.start(s, b.cluster.Endpoint)) })
	}
	return results
}

// parallel calls do for 0 to n-1, so many at a time, and fails at the first error.
func (b *bench) parallel(n, workers int, do func(i int) error) {
	ctx, stop := context.WithCancelCause(b.t.Context())
	defer stop(nil)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					stop(err)
				}
			}
		})
	}
	wg.Wait()
	bed.Check(b.t, context.Cause(ctx))
}

// repeat calls do for that long, and at least once.
func (b *bench) repeat(d time.Duration, do func()) (times int) {
	for end := time.Now().Add(d); times == 0 || time.Now().Before(end); times++ {
		bed.Check(b.t, b.t.Context().Err())
		do()
	}
	return times
}

// profile starts a CPU profile of the proxy, if those were asked for. The function that it returns waits for it and saves it.
func (b *bench) profile(s *server, d time.Duration) (save func()) {
	if b.profileDir == "" || s.subject != watchproxy {
		return func() {}
	}
	var (
		response *bed.Response
		err      error
		wg       sync.WaitGroup
	)
	wg.Go(func() {
		response, err = s.debug.Try(http.MethodGet, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", math.Ceil(d.Seconds())), nil)
	})
	return func() {
		wg.Wait()
		bed.Check(b.t, err)
		bed.Check(b.t, response.Err())
		b.saveProfile(s, "cpu", response.Body)
	}
}

func (b *bench) saveProfile(s *server, kind string, profile []byte) {
	if b.profileDir == "" || s.subject != watchproxy {
		return
	}
	name := b.row + "-" + kind
	b.profiles[name]++
	bed.Check(b.t, os.WriteFile(filepath.Join(b.profileDir, fmt.Sprintf("%s-%d.pprof", name, b.profiles[name])), profile, 0o644))
}

// quantile returns the smallest sample that at least that share of them don't exceed.
func quantile[T cmp.Ordered](samples []T, share float64) T {
	slices.Sort(samples)
	return samples[int(math.Ceil(share*float64(len(samples))))-1]
}

// percentile is the quantile of durations, in seconds.
func percentile(samples []time.Duration, share float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	return quantile(samples, share).Seconds()
}
