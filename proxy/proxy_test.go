package proxy

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

// rig is a proxy of one cluster, where a function answers the consumers' requests.
type rig struct {
	*Proxy
	t   *testing.T
	log bytes.Buffer
}

func newRig(t *testing.T, upstream roundTripFunc) *rig {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	c, err := cluster.New(cluster.Spec{Name: "test", Config: &rest.Config{Host: server.URL}}, cluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	r := &rig{t: t}
	if r.Proxy, err = New(Options{Settings: settings.DefaultProxy(), Log: zerolog.New(zerolog.SyncWriter(&r.log)), Metrics: metrics.New(nil)}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	r.SetClusters([]Member{{Name: "test", Cluster: c, Settings: settings.DefaultCluster()}}, "test")
	r.fleet.Load().atRoot.identifier.Bare = upstream
	return r
}

// do returns the answer, and whether the handler had it cut off.
func (r *rig) do(request *http.Request) (answer *httptest.ResponseRecorder, cut bool) {
	defer func() {
		cause := recover()
		if cut = cause == any(http.ErrAbortHandler); cause != nil && !cut {
			r.t.Errorf("a panic left the handler: %v", cause)
		}
	}()
	request.Header.Set("Authorization", "Bearer token")
	answer = httptest.NewRecorder()
	r.ServeHTTP(answer, request)
	return answer, false
}

func (r *rig) get(path string) (*httptest.ResponseRecorder, bool) {
	return r.do(httptest.NewRequest(http.MethodGet, path, nil))
}

func ok(body io.Reader) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(body)}, nil
}

func TestAPanicEndsOnlyItsOwnRequest(t *testing.T) {
	r := newRig(t, func(request *http.Request) (*http.Response, error) {
		switch path := request.URL.Path; {
		case strings.HasSuffix(path, "/early"), strings.HasSuffix(path, "/selfsubjectaccessreviews"):
			_ = []int{}[len(path)]
		case strings.HasSuffix(path, "/late"):
			return ok(io.MultiReader(strings.NewReader("{"), readFunc(func([]byte) (int, error) { panic("in mid-answer") })))
		}
		return ok(strings.NewReader("fine"))
	})

	if answer, cut := r.get("/api/v1/nodes/early"); cut || answer.Code != http.StatusInternalServerError || !strings.Contains(answer.Body.String(), `"kind":"Status"`) {
		t.Errorf("a panic before the headers gave %d %s", answer.Code, answer.Body)
	}
	if _, cut := r.get("/api/v1/nodes/late"); !cut {
		t.Error("an answer that a panic cut short looks whole")
	}
	// An access check runs on a goroutine of its own. When it fails, the cluster answers.
	if answer, _ := r.get("/api/v1/nodes?watch=true"); answer.Body.String() != "fine" {
		t.Errorf("after a panic in its access check, a watch got %d %s", answer.Code, answer.Body)
	}
	r.Close()
	if log := r.log.String(); strings.Count(log, "a request panicked") != 3 || !strings.Contains(log, "index out of range") {
		t.Errorf("the log is\n%s", log)
	}
}

func TestPanicsAreCountedAndARemovedClusterLeavesNoSeries(t *testing.T) {
	r := newRig(t, func(*http.Request) (*http.Response, error) { panic("always") })
	r.get("/api/v1/nodes/a")
	if count := testutil.ToFloat64(r.opts.Metrics.Panics); count != 1 {
		t.Errorf("%v panics were counted", count)
	}
	r.SetClusters(nil, "")
	if series := testutil.CollectAndCount(r.opts.Metrics.Panics) + testutil.CollectAndCount(r.opts.Metrics.Requests); series != 0 {
		t.Errorf("%d series are left", series)
	}
}

func TestBodiesAreHeldForReplayOnlyWithinTheBudget(t *testing.T) {
	var replayable bool
	r := newRig(t, func(request *http.Request) (*http.Response, error) {
		replayable = request.GetBody != nil
		body, _ := io.ReadAll(request.Body)
		return ok(bytes.NewReader(body))
	})
	const room = 10
	if !r.readAhead.TryAcquire(forward.MaxReadAheadBytes - room) {
		t.Fatal("the budget is in use")
	}
	for _, size := range []int{room, room + 1, room} {
		body := strings.Repeat("x", size)
		answer, _ := r.do(httptest.NewRequest(http.MethodPost, "/api/v1/nodes", strings.NewReader(body)))
		if answer.Body.String() != body || replayable != (size <= room) {
			t.Errorf("a body of %d bytes arrived as %q; replayable: %v", size, answer.Body, replayable)
		}
	}
}

func TestAWriteWhoseBodyIsCutIsNeverSent(t *testing.T) {
	r := newRig(t, func(request *http.Request) (*http.Response, error) {
		t.Errorf("%s went upstream", request.Method)
		return ok(http.NoBody)
	})
	for _, method := range []string{http.MethodPost, http.MethodDelete} {
		request := httptest.NewRequest(method, "/api/v1/nodes", iotest.ErrReader(io.ErrUnexpectedEOF))
		request.ContentLength = int64(len(`{"dryRun":["All"]}`))
		if answer, _ := r.do(request); answer.Code != http.StatusBadRequest {
			t.Errorf("%s got %d %s", method, answer.Code, answer.Body)
		}
	}
}

func TestAPathReachesTheClusterThatItNames(t *testing.T) {
	f := &fleet{byName: map[string]*backend{}}
	for _, name := range []string{"a", "a/b", "a/api"} {
		f.byName[name] = &backend{Member: Member{Name: name}}
	}
	for path, want := range map[string][2]string{
		"a":              {"a", "/"},
		"a/b/version":    {"a/b", "/version"},
		"a%2Fb/api/v1":   {"a/b", "/api/v1"},
		"a/api/v1":       {"a", "/api/v1"},
		"a%2Fapi/api/v1": {"a/api", "/api/v1"},
		"b/api":          {"", "/api"},
		"%zz//":          {"", "//"},
	} {
		x := exchange{route: f.named("/k8s/clusters/" + path)}
		if got := [2]string{x.clusterName(), x.path}; got != want {
			t.Errorf("%s goes to %q, want %q", path, got, want)
		}
	}
}
