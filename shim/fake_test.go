package shim

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// unreachable stands for a transport error.
	unreachable = -1
)

// fake is a cluster as one credential sees it. A path that it doesn't have is a 404.
type fake struct {
	mu     sync.Mutex
	bodies map[string]string
	codes  map[string]int // by path, or "" for every other path
	// starting is the number of requests that are refused first.
	starting int
	requests []*http.Request
}

func group(name string) string {
	version := `{"groupVersion":"` + name + `/v1","version":"v1"}`
	return `{"name":"` + name + `","versions":[` + version + `],"preferredVersion":` + version + `}`
}

func crds(generation, description string) string {
	return `{"items":[{"metadata":{"name":"widgets.example.com","uid":"u","generation":` + generation + `},
		"spec":{"scope":"Namespaced","names":{"kind":"Widget"},"versions":[{"name":"v1","served":true,
			"schema":{"openAPIV3Schema":{"type":"object","description":"` + description + `"}}}]},
		"status":{"conditions":[{"type":"Established","status":"True"}]}}]}`
}

// bareAPI has one CRD, and none of the endpoints that the shim fills in.
func bareAPI() *fake {
	return &fake{codes: map[string]int{}, bodies: map[string]string{
		"/apis/apiextensions.k8s.io":    group("apiextensions.k8s.io"),
		"/apis/apiextensions.k8s.io/v1": `{"resources":[{"name":"customresourcedefinitions","kind":"CustomResourceDefinition","verbs":["list"]}]}`,
		crdsPath:                        crds("1", "A widget."),
		"/apis/example.com":             group("example.com"),
		"/apis/example.com/v1":          `{"resources":[{"name":"widgets","kind":"Widget","namespaced":true,"verbs":["list"]}]}`,
		"/apis/example.com/v1/widgets":  `{"items":[]}`,
	}}
}

func (f *fake) with(path, body string) *fake {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bodies[path] = body
	return f
}

// failing makes a path answer a code or, given 0, heals it.
func (f *fake) failing(path string, code int) *fake {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.codes[path] = code
	return f
}

func (f *fake) count(path, accept string) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, req := range f.requests {
		if req.URL.Path == path && req.Header.Get("Accept") == accept {
			n++
		}
	}
	return n
}

func (f *fake) RoundTrip(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, req)
	code, own := f.codes[req.URL.Path]
	if !own {
		code = f.codes[""]
	}
	if f.starting > 0 {
		f.starting, code = f.starting-1, http.StatusForbidden
	}
	body, found := f.bodies[req.URL.Path]
	w := httptest.NewRecorder()
	switch {
	case code == unreachable:
		return nil, errors.New("connection refused")
	case code != 0:
		http.Error(w, "from the cluster", code)
	case !found:
		http.NotFound(w, req)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("ETag", `"upstream"`)
		_, _ = w.WriteString(body)
	}
	return w.Result(), nil
}

func newShim(own http.RoundTripper, configure func(*settings.Cluster)) *Shim {
	opts := Options{Cluster: "test", Settings: settings.DefaultCluster(), Own: own, Log: zerolog.Nop(), Metrics: metrics.New()}
	if configure != nil {
		configure(&opts.Settings)
	}
	return New(opts)
}

type answer struct {
	*http.Response
	t    *testing.T
	body string
}

// get takes headers as names and values.
func get(t *testing.T, s *Shim, cluster *fake, path string, headers ...string) answer {
	t.Helper()
	req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.Wrap(cluster).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	body, err := upstream.Body(resp)
	if err != nil {
		t.Fatal(err)
	}
	return answer{resp, t, string(body)}
}

func (a answer) is(code int, by source.Source) answer {
	a.t.Helper()
	got := source.Forward
	if a.Header.Get(source.Header) == string(source.Shim) {
		got = source.Shim
	}
	if a.StatusCode != code || got != by {
		a.t.Fatalf("got %d from %s, want %d from %s: %.300s", a.StatusCode, got, code, by, a.body)
	}
	return a
}

func (a answer) has(text string) answer   { a.t.Helper(); return a.holds(text, true) }
func (a answer) lacks(text string) answer { a.t.Helper(); return a.holds(text, false) }

func (a answer) holds(text string, want bool) answer {
	a.t.Helper()
	if strings.Contains(a.body, text) != want {
		a.t.Errorf("%s is there: %v, in %.600s", text, !want, a.body)
	}
	return a
}
