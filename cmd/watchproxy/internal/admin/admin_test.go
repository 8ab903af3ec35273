package admin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/status"
)

var now = time.Unix(1e9, 0)

func report() status.Report {
	stream := func(namespace string, state status.StreamState, silence time.Duration) status.Stream {
		return status.Stream{Resource: "pods", Namespace: namespace, State: state, ResourceVersion: "1", Objects: 2, Bytes: 100, LastContact: now.Add(-silence)}
	}
	return status.Report{Version: "v1.2.3", Time: now, Clusters: []status.Cluster{{
		Name: "prod", State: status.ClusterDegraded, EventsSent: 7,
		Streams: []status.Stream{
			stream("team-a", status.StreamLive, time.Second),
			stream("team-b", status.StreamLive, time.Minute),
			stream("team-c", status.StreamStale, time.Hour),
			{Resource: "madeup.example.com", State: status.StreamLoading},
		},
		Consumers:  []status.Consumer{{User: "alice", Source: "cache", LagSeconds: 3}, {User: "alice", Source: "cache"}},
		Tokens:     []status.Token{{ID: "0a", User: "alice", Expires: now, Expiring: true}},
		WriteLoops: []status.WriteLoop{{User: "alice"}},
		Queues:     []status.Queue{{Work: status.WorkList, Running: 2, Waiting: 3, Refused: 4, BusiestUser: "alice"}},
	}, {Name: "edge", State: status.ClusterDown, PassedThrough: &status.PassedThrough{Reason: status.PassNotAttached}}, {
		Name: "lab", State: status.ClusterDegraded, FailedChecks: []string{"etcd"},
		Endpoints: []status.Endpoint{{URL: "https://lab.example", State: status.EndpointUnready, InUse: true}},
	}}}
}

func handlers(o Options) Handlers {
	o.Report, o.Registry, o.CertificateExpiry = report, prometheus.NewRegistry(), func() time.Time { return now }
	o.Ready, o.CertificateValid = func() error { return nil }, func() bool { return true }
	return New(o)
}

func get(handler http.Handler, url string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, url, nil))
	return recorder
}

func TestGaugesAddUpNamespacesAndNameNothingThatAConsumerChose(t *testing.T) {
	page := get(handlers(Options{}).Probes, "/metrics").Body.String()
	for _, want := range []string{
		`watchproxy_cluster_up{cluster="prod",upstream="prod"} 1`,
		`watchproxy_cluster_up{cluster="edge",upstream="edge"} 0`,
		`watchproxy_cluster_up{cluster="lab",upstream="lab"} 0`,
		`watchproxy_cluster_failed_check{check="etcd",cluster="lab",upstream="lab"} 1`,
		`watchproxy_endpoint_ready{cluster="lab",upstream="lab",url="https://lab.example"} 0`,
		`watchproxy_endpoint_in_use{cluster="lab",upstream="lab",url="https://lab.example"} 1`,
		`watchproxy_cluster_state{cluster="prod",state="degraded",upstream="prod"} 1`,
		`watchproxy_streams{cluster="prod",resource="pods",state="live",upstream="prod"} 2`,
		`watchproxy_streams{cluster="prod",resource="pods",state="stale",upstream="prod"} 1`,
		`watchproxy_streams{cluster="prod",resource="",state="loading",upstream="prod"} 1`,
		`watchproxy_stream_objects{cluster="prod",resource="pods",upstream="prod"} 6`,
		`watchproxy_stream_bytes{cluster="prod",resource="pods",upstream="prod"} 300`,
		`watchproxy_stream_last_contact_seconds{cluster="prod",resource="pods",upstream="prod"} 3600`,
		`watchproxy_consumers{cluster="prod",source="cache",upstream="prod"} 2`,
		`watchproxy_consumer_lag_seconds{cluster="prod",upstream="prod"} 3`,
		`watchproxy_events_sent_total{cluster="prod",upstream="prod"} 7`,
		`watchproxy_queue_running{cluster="prod",upstream="prod",work="list"} 2`,
		`watchproxy_queue_waiting{cluster="prod",upstream="prod",work="list"} 3`,
		`watchproxy_queue_refused_total{cluster="prod",upstream="prod",work="list"} 4`,
		`watchproxy_issued_token_expiry_timestamp_seconds{cluster="prod",id="0a",upstream="prod"} 1e+09`,
		`watchproxy_issued_token_expiring{cluster="prod",id="0a",upstream="prod"} 1`,
		`watchproxy_write_loops_active{cluster="prod",upstream="prod"} 1`,
		`watchproxy_certificate_expiry_timestamp_seconds 1e+09`,
	} {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("no %s", want)
		}
	}
	if leak := regexp.MustCompile("alice|team-|madeup").FindString(page); leak != "" {
		t.Errorf("the metrics name %q", leak)
	}
}

func TestTheManualHasEveryMetric(t *testing.T) {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	// A counter shows on the page only once it has counted, so its name is taken from its source.
	exported := get(handlers(Options{}).Probes, "/metrics").Body.String() +
		read("../../../../internal/metrics/metrics.go") + read("../server/audit.go")
	manual := read("../../../../docs/observability.md")
	name := regexp.MustCompile(`watchproxy_\w+`)
	for _, metric := range name.FindAllString(exported, -1) {
		if !strings.Contains(manual, "`"+metric+"`") {
			t.Errorf("%s is not in the manual", metric)
		}
	}
	for _, metric := range name.FindAllString(manual, -1) {
		if !strings.Contains(exported, metric) {
			t.Errorf("%s is only in the manual", metric)
		}
	}
}

func TestWhoGetsWhichEndpoint(t *testing.T) {
	local := handlers(Options{LoopbackOnly: true, Profiling: true})
	open, localProbes := handlers(Options{}), handlers(Options{ProbesLoopbackOnly: true})
	for _, c := range []struct {
		handler http.Handler
		url     string
		want    int
	}{
		{local.All, "http://localhost:1/status", http.StatusOK},
		{local.All, "http://127.0.0.1/", http.StatusOK},
		{local.All, "http://[::1]:1/debug/pprof/heap", http.StatusOK},
		{local.All, "http://localhost.example.com/status", http.StatusForbidden},
		{local.All, "http://example.com/", http.StatusForbidden},
		{local.All, "http://example.com/debug/pprof/heap", http.StatusForbidden},
		{local.All, "http://example.com/readyz", http.StatusOK},
		{local.Probes, "http://localhost/livez", http.StatusOK},
		{local.Probes, "http://localhost/status", http.StatusNotFound},
		{local.Probes, "http://localhost/", http.StatusNotFound},
		{local.Probes, "http://localhost/debug/pprof/heap", http.StatusNotFound},
		{local.All, "http://example.com/metrics", http.StatusForbidden},
		{local.All, "http://localhost/metrics", http.StatusOK},
		{local.Probes, "http://example.com/metrics", http.StatusOK},
		{localProbes.Probes, "http://example.com/metrics", http.StatusForbidden},
		{localProbes.Probes, "http://127.0.0.1:1/metrics", http.StatusOK},
		{localProbes.Probes, "http://example.com/livez", http.StatusOK},
		{localProbes.All, "http://example.com/metrics", http.StatusOK},
		{open.All, "http://example.com/status", http.StatusOK},
		{open.All, "http://example.com/debug/pprof/heap", http.StatusNotFound},
	} {
		if got := get(c.handler, c.url).Code; got != c.want {
			t.Errorf("%s: got %d, want %d", c.url, got, c.want)
		}
	}
}
