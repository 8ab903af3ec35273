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
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	c, err := cluster.New(cluster.Spec{Name: "test", Config: &rest.Config{Host: server.URL}}, cluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	r := &rig{t: t}
	r.Proxy, err = New(Options{Log: zerolog.New(zerolog.SyncWriter(&r.log))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	tuning := settings.DefaultCluster()
	tuning.Assume = settings.Assumable()
	r.SetClusters([]Member{{Name: "test", Cluster: c, Settings: tuning}}, "test")
	r.table.Load().AtRoot.identifier.NoCredential = roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
		}
		return upstream(r)
	})
	return r
}

// do returns the answer, and whether the handler had it cut off.
func (r *rig) do(request *http.Request) (answer *httptest.ResponseRecorder, cut bool) {
	defer func() {
		cause := recover()
		cut = cause == any(http.ErrAbortHandler)
		if cause != nil && !cut {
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
		case strings.HasSuffix(path, "/early"), strings.HasSuffix(path, "/selfsubjectaccessreviews"),
			request.URL.Query().Get("resourceVersion") == "1":
			_ = []int{}[len(path)]
		case strings.HasSuffix(path, "/late"):
			panics := readFunc(func([]byte) (int, error) { panic("in mid-answer") })
			return ok(io.MultiReader(strings.NewReader("{"), panics))
		}
		return ok(strings.NewReader("fine"))
	})

	answer, cut := r.get("/api/v1/nodes/early")
	isStatus := strings.Contains(answer.Body.String(), `"kind":"Status"`)
	if cut || answer.Code != http.StatusInternalServerError || !isStatus {
		t.Errorf("a panic before the headers gave %d %s", answer.Code, answer.Body)
	}
	_, cut = r.get("/api/v1/nodes/late")
	if !cut {
		t.Error("an answer that a panic cut short looks whole")
	}
	// The two requests of an access check run on goroutines of their own. When both fail, the cluster answers.
	answer, _ = r.get("/api/v1/watch/nodes?labelSelector=a")
	if answer.Body.String() != "fine" {
		t.Errorf("after a panic in its access check, a watch got %d %s", answer.Code, answer.Body)
	}
	r.Close()
	log := r.log.String()
	if strings.Count(log, "a request panicked") != 4 || !strings.Contains(log, "index out of range") {
		t.Errorf("the log is\n%s", log)
	}
}

func TestPanicsAreCountedAndARemovedClusterLeavesNoSeries(t *testing.T) {
	r := newRig(t, func(*http.Request) (*http.Response, error) { panic("always") })
	r.get("/api/v1/nodes/a")
	if count := testutil.ToFloat64(r.common.metrics.Panics); count != 1 {
		t.Errorf("%v panics were counted", count)
	}
	r.SetClusters(nil, "")
	if series := testutil.CollectAndCount(r.common.metrics); series != 0 {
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
	taken := r.common.readAhead.NewHold().Take(forward.MaxReadAheadBytes - room)
	if !taken {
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
		answer, _ := r.do(request)
		if answer.Code != http.StatusBadRequest {
			t.Errorf("%s got %d %s", method, answer.Code, answer.Body)
		}
	}
}
