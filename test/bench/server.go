package main

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// subject is a way to serve the work, and a column of the table.
type subject string

const (
	direct       subject = "kube-apiserver"
	kubectlProxy subject = "kubectl proxy"
	copier       subject = "bare copier"
	watchproxy   subject = "watchproxy"
)

var (
	everybody      = []subject{direct, kubectlProxy, copier, watchproxy}
	withAndWithout = []subject{direct, watchproxy}
)

// collectGarbage answers with a heap profile, once it has done so.
const collectGarbage = "/debug/pprof/heap?gc=1"

// server is a running subject.
type server struct {
	bed.Endpoint
	subject subject
	// pids are the processes whose CPU counts.
	pids []int
	// debug reaches /metrics and /debug/pprof, where there are any.
	debug *bed.Client
}

func (b *bench) start(subject subject, upstream bed.Endpoint) *server {
	t := b.t
	s := &server{subject: subject}
	// The garbage of earlier work isn't charged to this subject.
	b.admin.Get(collectGarbage)
	switch subject {
	case direct:
		s.Endpoint, s.pids, s.debug = upstream, []int{b.cluster.Pid()}, b.admin
	case kubectlProxy:
		s.URL = "http://" + bed.FreeAddress(t)
		_, port, _ := net.SplitHostPort(s.Address())
		process := bed.Start(t, bed.NewKubectl(t, upstream, b.consumer).Command("proxy", "--port="+port))
		process.WaitLog("Starting to serve")
		s.pids = []int{process.Pid(), b.cluster.Pid()}
	case copier:
		self, err := os.Executable()
		bed.Check(t, err)
		pair := b.cluster.ServingCA.Serving(t)
		s.Endpoint = bed.Endpoint{URL: "https://" + bed.FreeAddress(t), CA: upstream.CA}
		process := bed.Start(t, exec.Command(self, copierCommand, s.Address(), upstream.URL,
			bed.WriteFile(t, "ca.crt", upstream.CA), bed.WriteFile(t, "tls.crt", pair.Cert), bed.WriteFile(t, "tls.key", pair.Key)))
		process.WaitLog("listening")
		s.pids = []int{process.Pid()}
	case watchproxy:
		proxy := bed.StartProxy(t, upstream, append([]string{"--profiling", "--max-watches=1000000", "--max-watches-per-identity=1000000"}, b.proxyFlags...)...)
		s.Endpoint, s.pids, s.debug = proxy.Endpoint, []int{proxy.Pid()}, proxy.Admin
	}
	return s
}

// cpuMeter returns a function that reads the seconds of CPU that the processes have used since now.
func (b *bench) cpuMeter(pids ...int) func() float64 {
	read := func() (sum time.Duration) {
		for _, pid := range pids {
			used, err := bed.CPUTime(pid)
			bed.Check(b.t, err)
			sum += used
		}
		return sum
	}
	before := read()
	return func() float64 { return (read() - before).Seconds() }
}

// memory is what a Go process holds after a collection, in bytes.
type memory struct{ heap, stacks, resident float64 }

func (b *bench) memory(s *server) memory {
	// The first collection only moves what sync.Pools hold to their victim caches.
	s.debug.Get(collectGarbage)
	b.saveProfile(s, "heap", s.debug.Get(collectGarbage).Body)
	page := bed.Metrics(s.debug.Get("/metrics").Body)
	m := memory{page.Sum("go_memstats_heap_alloc_bytes"), page.Sum("go_memstats_stack_inuse_bytes"), page.Sum("process_resident_memory_bytes")}
	if m.heap == 0 {
		b.t.Fatalf("%s has no go_memstats_heap_alloc_bytes in its metrics", s.subject)
	}
	return m
}

func (b *bench) client(s *server) *bed.Client { return bed.NewClient(b.t, s.Endpoint, b.consumer) }

// open sends a GET that must succeed, and retries a 429 as client-go does.
func open(ctx context.Context, client *bed.Client, path string) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		response, err := client.Open(ctx, http.MethodGet, path, nil)
		if err != nil || response.StatusCode == http.StatusOK {
			return response, err
		}
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		response.Body.Close()
		if response.StatusCode != http.StatusTooManyRequests || attempt == 10 || !bed.Sleep(ctx, time.Second) {
			return nil, fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
		}
	}
}

// openCached is open for what the proxy must answer from its cache, lest forwarding be measured in its place.
func openCached(ctx context.Context, client *bed.Client, path string) (*http.Response, error) {
	response, err := open(ctx, client, path)
	if err != nil {
		return nil, err
	}
	if head := (bed.Response{Header: response.Header}); head.Source() != "" && head.Source() != "cache" {
		response.Body.Close()
		return nil, fmt.Errorf("GET %s: not from the cache, but %s (%s)", path, head.Source(), head.Reason())
	}
	return response, nil
}

// drain reads an answer as client-go does, decompressing as it reads, and returns its size as it was sent. It takes the results of open.
func drain(response *http.Response, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.Header.Get("Content-Encoding") != "gzip" {
		return io.Copy(io.Discard, response.Body)
	}
	sent := &io.LimitedReader{R: response.Body, N: math.MaxInt64}
	plain, err := gzip.NewReader(sent)
	if err == nil {
		_, err = io.Copy(io.Discard, plain)
	}
	return math.MaxInt64 - sent.N, err
}
