package faults_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestALegacyWatchIsSharedAndResumed(t *testing.T) {
	r := newRig(t)
	r.create("a")
	var pairs []pair
	for resource, source := range map[string]string{shared: "cache", dedicated: "dedicated"} {
		for _, name := range []string{"", "/last"} {
			path := "/api/v1/watch/namespaces/" + r.namespace + "/" + resource + name
			p := pair{Watch: r.client.Watch(path), direct: r.direct.Watch(path)}
			expect(t, "the source of "+path, p.Source(), source)
			pairs = append(pairs, p)
		}
	}
	r.waitWatching(both...)
	r.sockets.Cut()
	r.change("a")
	r.create("last")
	for _, p := range pairs {
		expectSameEvents(t, p.Until(named("last")), p.direct.Until(named("last")))
	}

	// RBAC sees the name in a legacy path, but not one in its selector.
	user, rule := bed.Shared(t).NewUser(), bed.Read(shared)
	rule.ResourceNames = []string{"a"}
	r.direct.Grant(user, r.namespace, rule)
	for rest, want := range map[string]int{
		"/a": http.StatusOK, "/b": http.StatusForbidden, "?fieldSelector=metadata.name%3Da": http.StatusForbidden,
		"/a?fieldSelector=metadata.name%3Db":                          http.StatusBadRequest,
		"/a?sendInitialEvents=true&resourceVersionMatch=NotOlderThan": http.StatusUnprocessableEntity,
	} {
		for _, client := range []*bed.Client{bed.Shared(t).Client(user), r.proxy.Client(user)} {
			w, err := client.TryWatch("/api/v1/watch/namespaces/" + r.namespace + "/" + shared + rest)
			bed.Check(t, err)
			expect(t, rest+" from "+w.Source(), w.Code, want)
		}
	}
}

func gatewayAnswer(code int, body string, header ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	})
}

func TestALoadBalancersFailureGetsCauseAndCure(t *testing.T) {
	r := newRig(t, "--max-staleness=1ms")
	write := func() *bed.Response { return r.client.Do(http.MethodPost, r.path(shared), object("a", "")) }
	for code, body := range map[int]string{503: "no upstream", 502: "<html>no upstream", 504: `{"no upstream":1}`} {
		r.requests.Use(relay.Handle(relay.Any, gatewayAnswer(code, body)))
		for _, path := range []string{r.path(shared), r.path(shared) + "/a", from(r.path(dedicated), "1"), "/version"} {
			response := ask(t, r.client, path)
			bed.Check(t, unavailable(response))
			bed.Contains(t, string(response.Body), `"kind":"Status"`, `cluster \"test\"`, "no upstream")
		}
		response := write()
		expect(t, "a write that may have been applied", fmt.Sprint(response.Code, response.Header["Retry-After"]), "503 []")
	}
	r.requests.Use(relay.Handle(relay.Any, gatewayAnswer(503, "later", "Retry-After", "7")))
	expect(t, "the load balancer's own Retry-After", write().Header.Get("Retry-After"), "7")

	r.requests.Use(relay.Handle(relay.Any, gatewayAnswer(503, "a pod's own", "Audit-Id", "1")))
	expect(t, "what the server relays", string(ask(t, r.client, r.path("pods")+"/a/proxy/").Body), "a pod's own")
	status := relay.Status{Code: http.StatusGatewayTimeout, Message: "a server's own"}
	r.requests.Use(relay.Handle(relay.Any, status))
	response := write()
	expect(t, "a Status", fmt.Sprint(response.Code, " ", response.Source()), "504 forward")
	bed.Contains(t, string(response.Body), `"kind":"Status"`, status.Message)
}

func TestAWriteThatIsCutOffBreaksAsItWouldDirectlyAndIsSentOnce(t *testing.T) {
	r := newRig(t)
	isWrite := relay.Resource(shared).And(func(r relay.Request) bool { return r.Method == http.MethodPost })
	r.requests.Use(func(next http.Handler) http.Handler {
		return relay.Handle(isWrite, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			next.ServeHTTP(httptest.NewRecorder(), request)
			r.sockets.Cut()
		}))(next)
	})
	for i, protocol := range []bed.Protocol{bed.HTTP2, bed.HTTP1} {
		response, err := r.client.Over(protocol).Try(http.MethodPost, r.path(shared), object(fmt.Sprint("a", i), ""))
		if err == nil {
			t.Errorf("a write that was applied got %d: %s", response.Code, response.Body)
		}
		expect(t, "writes sent", r.requests.Count(isWrite), i+1)
	}
	expect(t, "objects made", len(r.direct.List(r.path(shared)).Items), 2)
	bed.WaitFor(t, "counted", 2, func() float64 { return r.proxy.Metrics().Sum("watchproxy_requests_total", "reason=cut-off") })

	r.sockets.Refuse()
	bed.Eventually(t, func() error { return unavailable(ask(t, r.client, "/version")) })
	bed.Check(t, unavailable(r.client.Do(http.MethodPost, r.path(shared), object("never-sent", ""))))
	if response, err := r.client.Try(http.MethodPost, r.path("events"), object("never-sent", "")); err == nil {
		t.Errorf("an Event got %d, on which its recorder drops it", response.Code)
	}
}

func TestAReadOfASilentClusterIsAnsweredButASlowOneIsLeftAlone(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	r.requests.Use(before(relay.Lists(dedicated), func(*http.Request) { <-release }))
	slow, probes := make(chan error), r.requests.Count(relay.Path("/version"))
	go func() { slow <- r.client.Probe(r.path(dedicated) + "?timeout=4s") }()
	waitAtLeast(t, "probes", probes+2, func() int { return r.requests.Count(relay.Path("/version")) })
	close(release)
	bed.Check(t, <-slow)

	r.requests.Use(relay.Stall(relay.Any))
	for _, path := range []string{r.path(shared), r.path(shared) + "/a", from(r.path(shared), "1"), "/apis"} {
		response := ask(t, r.client, bed.Query(path, "timeout=500ms"))
		bed.Check(t, unavailable(response))
		bed.Contains(t, string(response.Body), "did not answer in time (500ms)", "load balancers")
	}
}
