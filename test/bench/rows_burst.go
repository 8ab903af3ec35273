package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// listBurst has one user send far more large lists than can be served, while another goes on listing.
func (b *bench) listBurst() []line {
	d, count := b.dataset(b.count(5000)), b.count(900)
	s := b.start(watchproxy, b.cluster.Endpoint)
	path := d.path() + "?resourceVersion=0"
	gzipped := func(client *bed.Client) *bed.Client { return client.With("Accept-Encoding", "gzip") }
	greedy, other := gzipped(b.client(s)), gzipped(bed.NewClient(b.t, s.Endpoint, bed.Admin))
	b.listAtZero(s, greedy, d)
	b.timed(other, path) // a second user starts a shared stream
	alone := b.timed(other, path)
	resident := func() float64 { return bed.Metrics(s.debug.Get("/metrics").Body).Sum("process_resident_memory_bytes") }
	before := resident()

	var (
		mu       sync.Mutex
		served   []time.Duration
		refused  int
		requests sync.WaitGroup
	)
	began := time.Now()
	for range count {
		requests.Go(func() {
			response, err := greedy.Open(b.t.Context(), http.MethodGet, path, nil)
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
			case response.StatusCode == http.StatusOK:
				served = append(served, time.Since(began))
			case response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
				refused++
			}
		})
	}
	over := make(chan struct{})
	go func() {
		requests.Wait()
		close(over)
	}()

	var others []time.Duration
	var peak float64
	for busy := true; busy; {
		others, peak = append(others, b.timed(other, path)), max(peak, resident())
		select {
		case <-over:
			busy = false
		default:
		}
	}

	lines := []line{
		proxyLine(fmt.Sprintf("one user sends %d gzipped lists of %s objects at once: growth of resident memory",
			count, commas(d.size)), bytesUnit, peak-before),
		proxyLine(sub+"lists served", number, float64(len(served))),
		proxyLine(sub+"lists refused, with 429 and Retry-After", number, float64(refused)),
		proxyLine(sub+"until the first is done", seconds, percentile(served, 1/float64(count))),
		proxyLine(sub+"another user's list meanwhile: median time", seconds, percentile(others, 0.5)),
		proxyLine(sub+"the same list, alone", seconds, alone.Seconds()),
	}
	lines[0].require("at most 150 MiB", lines[0].ours() <= 150<<20)
	lines[2].require("all the rest", len(served)+refused == count)
	return lines
}
