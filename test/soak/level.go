package main

import (
	"fmt"
	"math"
	"net/http"

	"github.com/watchproxy/watchproxy/test/bed"
)

const mebibyte = 1 << 20

// sample is the size of the proxy at a checkpoint. The heap is what a collection leaves, in bytes.
type sample struct{ goroutines, heap float64 }

func measure(t bed.T, proxy *bed.Proxy) sample {
	// It takes two collections to empty a sync.Pool.
	for range 2 {
		proxy.Admin.Must(http.MethodGet, "/debug/pprof/heap?gc=1", nil)
	}
	metrics := proxy.Metrics()
	s := sample{metrics.Sum("go_goroutines"), metrics.Sum("go_memstats_heap_alloc_bytes")}
	if s.goroutines == 0 || s.heap == 0 {
		t.Fatalf("the proxy's metrics lack its goroutines or its heap")
	}
	return s
}

// tolerance is how much the last third of a run may be above the middle one. The first third warms up.
const tolerance = 0.10

// floor is the least of each figure. A recovery that is still under way adds to some samples, but a leak adds to all.
func floor(samples []sample) sample {
	least := sample{math.Inf(1), math.Inf(1)}
	for _, s := range samples {
		least = sample{min(least.goroutines, s.goroutines), min(least.heap, s.heap)}
	}
	return least
}

func checkLevel(t bed.T, samples []sample) {
	third := len(samples) / 3
	middle, last := floor(samples[third:len(samples)-third]), floor(samples[len(samples)-third:])
	compare := func(what string, before, after float64) {
		fmt.Printf("%s, least of the middle third and of the last: %.4g, %.4g (%+.1f%%)\n", what, before, after, 100*(after/before-1))
		if after > before*(1+tolerance) {
			t.Errorf("%s did not level off: that is more than %.0f%%", what, 100*tolerance)
		}
	}
	compare("goroutines", middle.goroutines, last.goroutines)
	compare("heap MiB", middle.heap/mebibyte, last.heap/mebibyte)
}
