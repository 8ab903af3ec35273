package cluster

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// monitorOf returns the monitor of a server that answers everything with the code.
func monitorOf(t *testing.T, code *atomic.Int64) *Monitor {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(code.Load()))
	}))
	t.Cleanup(server.Close)
	c, err := ForConfig("test", &rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return NewMonitor(c, func() settings.Streams { return settings.Streams{} })
}

func TestAnyAnswerButAGatewaysShowsThatTheServerIsThere(t *testing.T) {
	var code atomic.Int64
	m := monitorOf(t, &code)
	for answer, want := range map[int64]status.ClusterState{
		200: status.ClusterReady, 401: status.ClusterReady, 403: status.ClusterReady, 404: status.ClusterReady,
		429: status.ClusterDegraded, 502: status.ClusterDown, 503: status.ClusterDown,
	} {
		code.Store(answer)
		if got, err := m.probe(t.Context()); got != want || (err == nil) != (want == status.ClusterReady) {
			t.Errorf("%d makes it %s (%v), want %s", answer, got, err, want)
		}
	}
}

func TestAServerIsStartingFromAnOutageUntilItIsReadyOrTimeIsUp(t *testing.T) {
	var code atomic.Int64
	m := monitorOf(t, &code)
	expect := func(when string, readiness int64, want bool) {
		t.Helper()
		code.Store(readiness)
		if (m.Starting(t.Context()) != nil) != want {
			t.Errorf("%s: want starting=%v", when, want)
		}
	}
	period := time.Hour
	note := func(state status.ClusterState) { m.health.Store(m.Health().Next(state, period)) }
	expect("with no outage", 500, false)
	note(status.ClusterDown)
	expect("in an outage", 500, true)
	note(status.ClusterReady)
	expect("while it refuses /readyz", 403, true)
	expect("once it is ready", 200, false)
	expect("from then on", 500, false)

	period = 0
	note(status.ClusterDown)
	note(status.ClusterReady)
	expect("when time is up", 403, false)
}

func TestAnOutageIsStaleOnceItHasLastedPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := new(Health).Next(status.ClusterDown, 0)
		time.Sleep(time.Minute)
		h = h.Next(status.ClusterDown, 0)
		if !h.IsStale(time.Second) || h.IsStale(time.Hour) || h.IsStale(0) || h.Next(status.ClusterReady, 0).IsStale(time.Second) {
			t.Errorf("a minute into an outage: %+v", h)
		}
	})
}
