package proxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/settings"
)

// withRoom has that many bytes for requests, and no cache to borrow from.
func withRoom(size int64) settings.Proxy {
	limits := settings.DefaultProxy()
	limits.MaxRequestBytes, limits.MaxCacheBytes = size, 1
	return limits
}

// serve returns a client of the rig, over HTTP/2 on one connection.
func (r *rig) serve() (*http.Client, string) {
	server := httptest.NewUnstartedServer(r)
	server.EnableHTTP2 = true
	server.Listener = r.Listener(server.Listener)
	r.ConfigureServer(server.Config)
	server.StartTLS()
	r.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Client(), server.URL
}

func sendAs(t *testing.T, client *http.Client, token, method, url string, body io.Reader) *http.Response {
	request, _ := http.NewRequestWithContext(t.Context(), method, url, body)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	if err != nil {
		t.Errorf("%s %s: %v", method, url, err)
		return &http.Response{Body: http.NoBody}
	}
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened: %s", what)
		}
	}
}

// endless answers a watch with nothing until it is ended, and anything else at once.
func endless(request *http.Request) (*http.Response, error) {
	if !request.URL.Query().Has("watch") {
		return ok(strings.NewReader("fine"))
	}
	response, err := ok(readFunc(func([]byte) (int, error) {
		<-request.Context().Done()
		return 0, context.Canceled
	}))
	response.ContentLength = -1
	return response, err
}

// forwardedWatch has a parameter that the cache doesn't know.
const forwardedWatch = "/api/v1/nodes?watch=true&pretty=false"

func TestAUserWithTooManyWatchesIsRefusedAloneAndKeepsLeasesAndSmallWrites(t *testing.T) {
	var narrow atomic.Int64
	r := newRigWith(t, withRoom(24<<20), func(request *http.Request) (*http.Response, error) {
		if kube.HasNarrowWindow(request.Context()) {
			narrow.Add(1)
		}
		return endless(request)
	})
	client, url := r.serve()
	var ended atomic.Int64
	watchUntilRefused := func(token string) (count int64) {
		for ; count < 1000; count++ {
			response := sendAs(t, client, token, http.MethodGet, url+forwardedWatch, nil)
			if response.StatusCode != http.StatusOK {
				body, _ := io.ReadAll(response.Body)
				if response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" ||
					!bytes.Contains(body, []byte("memory limit")) {
					t.Fatalf("the refusal is %d %s", response.StatusCode, body)
				}
				break
			}
			go func() {
				if _, err := io.ReadAll(response.Body); err == nil {
					ended.Add(1)
				}
			}()
		}
		return count
	}
	first := watchUntilRefused("careless")
	if first < 100 || first > 150 || narrow.Load() != first-2 {
		t.Errorf("%d watches fit, %d of them with a narrow window", first, narrow.Load())
	}
	for _, each := range []struct{ token, method, path string }{
		{"careless", http.MethodPut, "/api/v1/nodes/a"}, {"polite", http.MethodGet, "/api/v1/nodes/a"},
		{"careless", http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/a/leases/a"},
	} {
		if code := sendAs(t, client, each.token, each.method, url+each.path, nil).StatusCode; code != http.StatusOK {
			t.Errorf("%v got %d", each, code)
		}
	}
	if second := watchUntilRefused("polite"); second < first/3 {
		t.Errorf("a second user got %d watches beside %d", second, first)
	}
	waitFor(t, "the first user's newest watches end cleanly", func() bool { return ended.Load() >= first/4 })
}

func TestLargeWritesWaitTheirTurnOnOneConnectionAndCanBeSentAgain(t *testing.T) {
	const count, size = 24, 1 << 20
	var running, most atomic.Int64
	goOn := make(chan struct{})
	r := newRigWith(t, withRoom(24<<20), func(request *http.Request) (*http.Response, error) {
		if request.ContentLength == size {
			most.Store(max(most.Load(), running.Add(1)))
			defer running.Add(-1)
			<-goOn
		}
		if request.GetBody == nil {
			t.Errorf("a body of %d bytes can't be sent again", request.ContentLength)
		}
		n, _ := io.Copy(io.Discard, request.Body)
		return ok(strings.NewReader(fmt.Sprint(n)))
	})
	client, url := r.serve()
	write := func(body io.Reader, want int) {
		answer, _ := io.ReadAll(sendAs(t, client, "writer", http.MethodPost, url+"/api/v1/nodes", body).Body)
		if string(answer) != fmt.Sprint(want) {
			t.Errorf("a write of %d bytes got %s", want, answer)
		}
	}
	write(strings.NewReader("{}"), 2)
	var writes sync.WaitGroup
	for range count {
		writes.Go(func() { write(bytes.NewReader(make([]byte, size)), size) })
	}
	waitFor(t, "all writes arrive", func() bool { return running.Load() == 4 && r.common.memory.Open.Bytes() > count*2*smallBodyBytes })
	write(strings.NewReader("{}"), 2)
	write(io.MultiReader(strings.NewReader("of no stated length")), 19)
	close(goOn)
	writes.Wait()
	write(io.MultiReader(bytes.NewReader(make([]byte, size+1))), size+1)
	if most.Load() > 4 {
		t.Errorf("%d bodies were held at once", most.Load())
	}
	client.CloseIdleConnections()
	waitFor(t, "all memory is given back", func() bool {
		client.CloseIdleConnections()
		return r.common.memory.Open.Bytes()+r.common.memory.Work.Bytes() == 0
	})
}

func TestLargeEventsAreReadOnlyAsThereIsRoomAndAllArrive(t *testing.T) {
	const watches = 12
	event := `{"type":"ADDED","object":{"metadata":{"name":"` + strings.Repeat("x", 300<<10) + `"}}}` + "\n"
	var most atomic.Int64
	var r *rig
	r = newRigWith(t, withRoom(12<<20), func(*http.Request) (*http.Response, error) {
		events := strings.NewReader(event + event)
		response, err := ok(readFunc(func(p []byte) (int, error) {
			if held := r.common.memory.Work.Bytes(); held > most.Load() {
				most.Store(held)
			}
			return events.Read(p)
		}))
		response.Header.Set("Content-Type", "application/json")
		return response, err
	})
	var consumers sync.WaitGroup
	for range watches {
		consumers.Go(func() {
			request := httptest.NewRequest(http.MethodGet, forwardedWatch, nil)
			request.Header.Set("Accept", "application/json;drop=metadata.managedFields")
			if answer, _ := r.do(request); answer.Body.String() != event+event {
				t.Errorf("got %d, with %d bytes", answer.Code, answer.Body.Len())
			}
		})
	}
	consumers.Wait()
	if most.Load() < 512<<10 || most.Load() > 3<<20 || r.common.memory.Work.Bytes() != 0 {
		t.Errorf("%d bytes were held at most, and %d are left", most.Load(), r.common.memory.Work.Bytes())
	}
}

// beginAdmitted returns a request that has been charged, and lasts as long as the test.
func (r *rig) beginAdmitted() *request {
	in := httptest.NewRequest(http.MethodGet, "/api/v1/nodes", nil)
	in.Header.Set("Authorization", "Bearer token")
	f := frontend{r.common}
	asked := f.begin(httptest.NewRecorder(), in, route.Route[backend]{Cluster: r.table.Load().AtRoot, Path: in.URL.Path})
	r.t.Cleanup(asked.close)
	if !f.identify(asked) || !asked.charge.take("") {
		r.t.Fatal("the request was refused")
	}
	return asked
}

func TestARequestPaysForWhatItAsksOfTheClusterButNotForAStreamThatItOwns(t *testing.T) {
	r := newRig(t, endless)
	asked, open := r.beginAdmitted(), r.common.memory.Open
	before := open.Bytes()
	for ctx, want := range map[context.Context]int64{asked.Context(): upstreamBytes, t.Context(): 0} {
		response, err := caller{asked.exchange}.RoundTrip(kube.NewGet(ctx, asked.URL.Path, nil, "*/*"))
		if err != nil {
			t.Fatal(err)
		}
		charged := open.Bytes() - before
		if _ = response.Body.Close(); charged != want || open.Bytes() != before {
			t.Errorf("%d bytes were charged, want %d, and %d are left", charged, want, open.Bytes()-before)
		}
	}
}

func TestAWatchThatHoldsAllTheRoomForOneAnswerCanReadAnother(t *testing.T) {
	const size = 1 << 20
	r := newRigWith(t, withRoom(12<<20), func(*http.Request) (*http.Response, error) { return ok(bytes.NewReader(make([]byte, size))) })
	asked := r.beginAdmitted()
	asked.charge.isWatch.Store(true)
	ctx, cancel := context.WithTimeout(asked.Context(), 30*time.Second)
	defer cancel()
	for range 2 {
		response, err := caller{asked.exchange}.RoundTrip(kube.NewGet(ctx, "/api/v1/nodes", nil, "*/*"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		if n, err := io.Copy(io.Discard, response.Body); n != size || r.common.memory.Work.Bytes() < 2<<20 {
			t.Fatalf("got %d bytes and %v, with %d held", n, err, r.common.memory.Work.Bytes())
		}
	}
}

func TestARequestPaysForWhatTheProxyAsksOnItsBehalf(t *testing.T) {
	r := newRig(t, endless)
	asked, open := r.beginAdmitted(), r.common.memory.Open
	before := open.Bytes()
	standIn := read.Own{Transport: roundTripFunc(endless)}.For(caller{asked.exchange})
	response, err := standIn.RoundTrip(kube.NewGet(asked.Context(), "/api/v1/nodes", nil, "*/*"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if charged := open.Bytes() - before; charged != upstreamBytes {
		t.Errorf("%d bytes were charged", charged)
	}
}

func TestABodyTooLongToHoldIsSentAsItComes(t *testing.T) {
	const size = maxReplayBytes + 10
	r := newRig(t, func(request *http.Request) (*http.Response, error) {
		n, _ := io.Copy(io.Discard, request.Body)
		return ok(strings.NewReader(fmt.Sprint(n, request.GetBody != nil)))
	})
	for _, body := range []io.Reader{bytes.NewReader(make([]byte, size)), io.MultiReader(bytes.NewReader(make([]byte, size)))} {
		if answer, _ := r.do(httptest.NewRequest(http.MethodPost, "/api/v1/nodes", body)); answer.Body.String() != fmt.Sprint(size, false) {
			t.Errorf("got %s", answer.Body)
		}
	}
}

func TestAnUploadThatStallsGivesWayToAnotherUsersWrite(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, withRoom(12<<20), endless)
	client, url := r.serve()
	never, stop := io.Pipe()
	defer func() { _ = stop.Close() }()
	stalled := make(chan int, 1)
	go func() {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/api/v1/nodes", never)
		request.ContentLength, request.Header["Authorization"] = 3<<20, []string{"Bearer careless"}
		response, err := client.Do(request)
		if err != nil {
			stalled <- 0
			return
		}
		stalled <- response.StatusCode
		_ = response.Body.Close()
	}()
	waitFor(t, "the upload has the room", func() bool { return r.common.memory.Work.Bytes() > 0 })
	code := sendAs(t, client, "polite", http.MethodPost, url+"/api/v1/nodes", bytes.NewReader(make([]byte, 1<<20))).StatusCode
	if other := <-stalled; code != http.StatusOK || other != http.StatusTooManyRequests {
		t.Errorf("the polite write got %d, and the stalled one %d", code, other)
	}
}
