package shim

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/settings"
)

var fillable = []string{"/version", "/version/", "/healthz", "/livez/ping", "/readyz", "/api", "/api/v1", "/apis", "/openapi/v2", "/openapi/v3", "/openapi/v3/apis/example.com/v1"}

func TestOnlyA404OrA403IsFilledIn(t *testing.T) {
	for _, path := range fillable {
		t.Run(path, func(t *testing.T) {
			for _, code := range []int{403, 404} {
				get(t, newShim(nil, nil), bareAPI().failing(path, code), path).is(200, source.Shim)
			}
			for _, code := range []int{301, 401, 429, 500, 503} {
				get(t, newShim(nil, nil), bareAPI().failing(path, code), path).is(code, source.Forward)
			}
			req := httptest.NewRequest(http.MethodGet, path, nil)
			if _, err := newShim(nil, nil).Wrap(bareAPI().failing(path, unreachable)).RoundTrip(req); err == nil {
				t.Error("an outage was filled in")
			}
		})
	}
}

func TestAConsumerMustBeAcceptedElsewhere(t *testing.T) {
	for _, path := range fillable {
		t.Run(path, func(t *testing.T) {
			s := newShim(bareAPI(), nil)
			get(t, s, bareAPI().failing("", 403), path).is(403, source.Forward)
			get(t, s, bareAPI().failing("", 404), path).is(404, source.Forward)
			get(t, s, bareAPI().failing("", 401).failing(path, 404), path).is(401, source.Forward).has("from the cluster")
			get(t, s, bareAPI().failing("", 500).failing(path, 404), path).is(503, source.Shim).has(`cluster "test"`)
			if report := s.Report(); len(report) > 0 {
				t.Errorf("reported %v", report)
			}
		})
	}
}

func TestAnEndpointThatWasServedMustStayMissingBeforeItIsFilledIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cluster := newShim(nil, nil), bareAPI().with("/version", `{"gitVersion":"v1.2.3"}`)
		period := settings.DefaultCluster().Streams.NotFoundTimeout
		for range 2 {
			get(t, s, cluster.failing("/version", 0), "/version").is(200, source.Forward).has("v1.2.3")
			time.Sleep(time.Hour)
			get(t, s, cluster.failing("/version", 404), "/version").is(503, source.Shim)
			time.Sleep(period - time.Second)
			get(t, s, cluster, "/version").is(503, source.Shim)
			time.Sleep(time.Second)
			get(t, s, cluster, "/version").is(200, source.Shim).has(defaultVersion)
		}
	})
}

func TestTheRefusalOfAServerThatHasStartedSinceIsNotFilledIn(t *testing.T) {
	s, cluster := newShim(nil, nil), bareAPI().with("/version", `{"gitVersion":"v1.2.3"}`)
	cluster.starting = 1
	get(t, s, cluster, "/version").is(503, source.Shim).has("starting")
	get(t, s, cluster, "/version").is(200, source.Forward).has("v1.2.3")
}

func TestAPathBelowAnEndpointThatExistsIsNotFilledIn(t *testing.T) {
	s := newShim(nil, nil)
	get(t, s, bareAPI().with("/livez", "ok"), "/livez/unknown").is(404, source.Forward)
	get(t, s, bareAPI().failing("/readyz", 500).failing("/readyz/etcd", 403), "/readyz/etcd").is(403, source.Forward)
	get(t, s, bareAPI().with("/api", `{"versions":["v1"]}`), "/api/v1").is(404, source.Forward)
	get(t, s, bareAPI().with("/openapi/v3", `{"paths":{"api/v1":{}}}`), "/openapi/v3/apis/example.com/v1").is(404, source.Forward)
}

func TestDisabledEndpointsAreNotFilledIn(t *testing.T) {
	s := newShim(nil, func(c *settings.Cluster) { c.Shim.Disabled = settings.ShimEndpoints() })
	for _, path := range fillable {
		get(t, s, bareAPI(), path).is(404, source.Forward)
	}
}

func TestASetVersionOverridesARealOne(t *testing.T) {
	cluster := bareAPI().with("/version", `{"major":"0","gitVersion":"v0.0.0-master","emulationMinor":"34","platform":"linux/arm64"}`)
	get(t, newShim(nil, nil), cluster, "/version").is(200, source.Forward).has("v0.0.0-master")
	s := newShim(nil, func(c *settings.Cluster) { c.Shim.ServerVersion = "1.30.2" })
	get(t, s, cluster, "/version").is(200, source.Shim).has(`{"major":"1","minor":"30","gitVersion":"v1.30.2"`).has("linux/arm64")
	get(t, s, cluster.failing("", 401), "/version").is(401, source.Forward)
}

func TestStateIsKeptPerPrefixAndBounded(t *testing.T) {
	s, cluster := newShim(bareAPI(), func(c *settings.Cluster) { c.Shim.HideUnlistable = true }), bareAPI()
	for _, path := range fillable {
		get(t, s, cluster, "/clusters/made-up"+path).is(404, source.Forward)
	}
	if n := len(s.Report()) + s.served.timers.Len(); n > 0 {
		t.Fatalf("a made-up prefix left %d entries", n)
	}
	for i := range maxPlaces + 1 {
		prefix := fmt.Sprintf("/services/apiexport/root:%d/export/clusters/*", i)
		get(t, s, cluster.with(prefix+"/apis", "{}"), prefix+"/version").is(200, source.Shim)
	}
	if report := s.Report(); len(report) != maxPlaces || report[0].Prefix == "" || report[0].Answers != 1 {
		t.Errorf("%d entries, the first being %v", len(report), report[0])
	}
}

func TestWithDefaultSettingsOnlyWhatWasNeverServedIsFilledIn(t *testing.T) {
	s, cluster := newShim(nil, nil), bareAPI().with("/healthz", "ok")
	get(t, s, cluster, "/version").is(200, source.Shim).has(defaultVersion)
	get(t, s, cluster, "/healthz").is(200, source.Forward)
	get(t, s, cluster.failing("/healthz", 404), "/healthz").is(503, source.Shim).has("starting")
}

func TestOnlyTheRootPingIsAnswered(t *testing.T) {
	for request, want := range map[[2]string]bool{
		{"HEAD", "/livez/ping"}: true, {"GET", "/livez/ping"}: false, {"HEAD", "/k8s/clusters/a/livez/ping"}: false,
	} {
		w := httptest.NewRecorder()
		WithPing(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(request[0], request[1], nil))
		if got := w.Header().Get("X-Kubernetes-PF-FlowSchema-UID") != ""; got != want {
			t.Errorf("%v was answered: %v", request, got)
		}
	}
}
