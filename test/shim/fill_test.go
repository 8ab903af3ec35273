package shim_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
	"github.com/watchproxy/watchproxy/test/shim/imitate"
)

var fillable = []string{"/version", "/healthz", "/livez", "/readyz", "/livez/ping", "/apis", "/openapi/v2", "/openapi/v3", "/openapi/v3/api/v1"}

func withoutAllFillable() []relay.Middleware {
	return []relay.Middleware{
		imitate.Without("/version", "/healthz", "/livez", "/readyz", "/openapi"),
		relay.Answer(relay.Path("/apis"), http.StatusNotFound),
	}
}

func TestACompleteClusterIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	for _, user := range []bed.User{bed.Admin, r.cluster.NewUser(), bed.Stranger} {
		for _, path := range []string{"/version", "/livez", "/livez/ping", "/readyz/no-such-check", "/api", "/api/v1", "/apis/apps", "/apis/none/v1", "/openapi/v3/apis/none/v1"} {
			want, got := r.cluster.Client(user).Do("GET", path, nil), r.proxy.Client(user).Do("GET", path, nil)
			expect(t, user.Name+" "+path, got, want.Code, "forward")
			if want.Code == http.StatusOK && !bytes.Equal(got.Body, want.Body) {
				t.Errorf("%s: got %.200s, want %.200s", path, got.Body, want.Body)
			}
		}
	}
	expect(t, "the v3 index", r.proxied.Get("/openapi/v3"), http.StatusOK, "forward")
}

func TestMissingEndpointsAreFilledInAndReported(t *testing.T) {
	t.Parallel()
	r := start(t, withoutAllFillable(), "--server-version=1.31.2")
	for _, path := range append(fillable, "/version") {
		expect(t, path, r.proxied.Do("GET", path, nil), http.StatusOK, "shim")
	}
	var version struct{ Major, Minor, GitVersion string }
	r.proxied.Get("/version").Decode(t, &version)
	if version.Major != "1" || version.Minor != "31" || version.GitVersion != "v1.31.2" {
		t.Errorf("got version %+v", version)
	}

	if n := r.proxy.Metrics().Sum("watchproxy_shim_answers_total", "endpoint=/version"); n != 3 {
		t.Errorf("counted %v answers to /version, want 3", n)
	}
	if n := strings.Count(r.proxy.Log(), `"endpoint":"/version"`); n != 1 {
		t.Errorf("logged /version %d times, want once", n)
	}
	type entry struct {
		Endpoint string
		Answers  int
	}
	var status struct{ Clusters []struct{ Shims []entry } }
	r.proxy.Status(&status)
	if !slices.Contains(status.Clusters[0].Shims, entry{"/version", 3}) {
		t.Errorf("the status shows %v", status.Clusters[0].Shims)
	}
}

func TestNothingIsFilledInForAConsumerThatTheClusterRefuses(t *testing.T) {
	t.Parallel()
	r := start(t, withoutAllFillable(), "--anonymous-auth")
	for _, path := range fillable {
		expect(t, "warming "+path, r.proxied.Do("GET", path, nil), http.StatusOK, "shim")
		expect(t, "a bad token on "+path, r.proxy.Client(bed.Stranger).Do("GET", path, nil), http.StatusUnauthorized, "")
		expect(t, "nobody on "+path, r.proxy.Client(bed.Anonymous).Do("GET", path, nil), http.StatusNotFound, "forward")
	}
	r.link.Use()
	impostor := r.proxy.Client(r.cluster.NewUser()).As("somebody")
	for _, path := range fillable {
		expect(t, "a refused impersonation on "+path, impostor.Do("GET", path, nil), http.StatusForbidden, "forward")
	}
}

func TestAMissingRootListsBuiltInAndCustomGroups(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{relay.Answer(relay.Path("/api", "/apis"), http.StatusNotFound)})
	crd := r.direct.CreateCRD(bed.CRD{})
	want := []string{crd.APIVersion() + "/" + crd.Plural}
	for name := range advertised(t, r.direct, "application/json") {
		if !strings.Contains(name, "example.com") { // other tests' groups come and go
			want = append(want, name)
		}
	}
	// This user may not list CRDs.
	waitAdvertised(t, r.proxy.Client(r.cluster.NewUser()), want, nil)

	r.link.Use(relay.Answer(relay.Path("/api", "/apis"), http.StatusNotFound), relay.Answer(relay.Lists("customresourcedefinitions"), http.StatusInternalServerError))
	expect(t, "/apis without the CRDs", r.proxied.Do("GET", "/apis", nil), http.StatusServiceUnavailable, "shim")
}

func TestAStartingServersNotFoundIsNeitherFilledInNorRemembered(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{relay.Answer(relay.Any, http.StatusNotFound)}, "--not-found-timeout=1h")
	for _, path := range fillable {
		if got := r.proxied.Do("GET", path, nil); got.Err() == nil {
			t.Errorf("%s was made up: %.200s", path, got.Body)
		}
	}
	r.link.Use()
	expect(t, "/apis once started", r.proxied.Do("GET", "/apis", nil), http.StatusOK, "forward")

	r.link.Use(relay.Answer(relay.Path("/apis"), http.StatusNotFound))
	expect(t, "/apis during a restart", r.proxied.Do("GET", "/apis", nil), http.StatusOK, "cache")
	newcomer := r.proxy.Client(r.cluster.NewUser())
	expect(t, "/apis for a newcomer", newcomer.Do("GET", "/apis", nil), http.StatusServiceUnavailable, "shim")
	r.link.Use()
	expect(t, "/apis after the restart", r.proxied.Do("GET", "/apis", nil), http.StatusOK, "forward")
}

func TestHealthFollowsTheCluster(t *testing.T) {
	t.Parallel()
	r := start(t, withoutAllFillable())
	expect(t, "up", r.proxied.Do("GET", "/readyz", nil), http.StatusOK, "shim")
	r.link.Use(append(withoutAllFillable(), relay.Answer(relay.Any, http.StatusBadGateway))...)
	expect(t, "down", r.proxied.Do("GET", "/readyz", nil), http.StatusServiceUnavailable, "shim")
}

func TestBadSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	for flag, value := range map[string]string{"server-version": "1.30", "hide": "pods[", "api-group": "example.com", "disable-shim": "everything"} {
		result := bed.Run(t, bed.Watchproxy(t, "serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--"+flag+"="+value))
		if result.Code == 0 {
			t.Errorf("--%s=%s was accepted", flag, value)
		}
		expectText(t, result.Stderr, flag, value)
	}
}
