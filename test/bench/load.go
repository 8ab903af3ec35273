package main

import (
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// aftermath is how long a measurement of load goes on after its work, to take in what the proxy does in the background.
const aftermath = 3 * time.Second

// load is what the API server has been asked to do, by its own metrics. Those include the few requests that it
// sends to itself, and no relay stands in between, so that connections cost what they really do.
type load struct {
	// requests counts all that began, of which some are reviews and some watches.
	requests, reviews, watches float64
	openWatches                float64
	// cpu is in seconds.
	cpu float64
}

func (l load) minus(other load) load {
	return load{
		l.requests - other.requests, l.reviews - other.reviews, l.watches - other.watches,
		l.openWatches - other.openWatches, l.cpu - other.cpu,
	}
}

func (b *bench) loadSoFar() load {
	page := bed.Metrics(b.admin.Get("/metrics").Body)
	const finished = "apiserver_request_total"
	l := load{openWatches: page.Sum("apiserver_longrunning_requests", "verb=WATCH")}
	l.requests = page.Sum(finished) + l.openWatches
	l.watches = page.Sum(finished, "verb=WATCH") + l.openWatches
	l.reviews = page.Sum(finished, "group=authorization.k8s.io") + page.Sum(finished, "group=authentication.k8s.io")
	return l
}

// loadOf returns what some work adds to the API server's load. The CPU leaves out that of reading the metrics.
func (b *bench) loadOf(work func()) load {
	before := b.loadSoFar()
	cpu := b.cpuMeter(b.cluster.Pid())
	work()
	bed.Sleep(b.t.Context(), b.span(aftermath))
	used := cpu()
	added := b.loadSoFar().minus(before)
	added.cpu = used
	return added
}

// route is the way from consumers to the API server: direct, or through a proxy that they may see restarted.
type route struct {
	bed.Endpoint
	// proxy is nil for the direct way.
	proxy *bed.Proxy
}

// eachRoute measures directly, and then through a proxy that has nothing cached.
func eachRoute[R any](b *bench, measure func(*bench, route) R) map[subject]R {
	results := map[subject]R{}
	for _, s := range withAndWithout {
		b.part(func(b *bench) {
			// The watches of earlier work have ended, and its garbage isn't charged to this.
			bed.Sleep(b.t.Context(), b.span(aftermath))
			b.admin.Get(collectGarbage)
			way := route{Endpoint: b.cluster.Endpoint}
			if s == watchproxy {
				way.proxy = bed.StartProxy(b.t, b.cluster.Endpoint)
				way.Endpoint = way.proxy.Endpoint
			}
			results[s] = measure(b, way)
		})
	}
	return results
}

// onNewCluster returns a bench with a control plane of its own, which lasts as long as the row.
// A new API server renews none of its own watches for five minutes, so they aren't counted as the work's.
func (b *bench) onNewCluster() *bench {
	fresh := newBench(b.t, b.options, "--service-cluster-ip-range=127.77.0.0/16")
	fresh.row = b.row
	return fresh
}
