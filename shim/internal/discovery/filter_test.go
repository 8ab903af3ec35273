package discovery

import (
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

func TestFilterEditsEachFormAndKeepsUnknownFields(t *testing.T) {
	filter := Filter{
		Consumer:   upstream.Client{Transport: unreachable{}},
		Hide:       settings.Resources{"pods.", "*.gone.io", "only.lone.io"},
		Poll:       settings.Resources{"*.poll.io"},
		Unlistable: []schema.GroupVersionResource{{Group: "half.io", Version: "v2"}},
	}
	for name, c := range map[string]struct{ path, in, want string }{
		"a resource goes with its subresources": {
			"/api/v1",
			`{"new":1e400,"resources":[{"name":"pods"},{"name":"pods/log"},{"name":"nodes","new":[1]}]}`,
			`{"new":1e400,"resources":[{"name":"nodes","new":[1]}]}`,
		},
		"nothing to do": {"/apis/other.io/v1", `{"resources":[{"name":"pods","verbs":["list"]}]}`, ""},
		"polling adds watch to what can be listed": {
			"/apis/poll.io/v1",
			`{"resources":[{"name":"a","verbs":["list"]},{"name":"a/s","verbs":["list"]},{"name":"b","verbs":["get"]},{"name":"c","verbs":["watch","list"]}]}`,
			`{"resources":[{"name":"a","verbs":["list","watch"]},{"name":"a/s","verbs":["list"]},{"name":"b","verbs":["get"]},{"name":"c","verbs":["watch","list"]}]}`,
		},
		"a legacy group prefers a version that is left": {
			"/apis",
			`{"groups":[{"name":"gone.io","versions":[{"version":"v1"}]},{"name":"half.io","preferredVersion":{"version":"v2"},"versions":[{"version":"v2"},{"version":"v1"}]}]}`,
			`{"groups":[{"name":"half.io","preferredVersion":{"version":"v1"},"versions":[{"version":"v1"}]}]}`,
		},
		"an aggregated group goes with its last resource, and a stale one stays": {
			"/apis",
			`{"items":[{"metadata":{"name":"lone.io"},"versions":[{"version":"v1","resources":[{"resource":"only"}]}]},` +
				`{"metadata":{"name":"down.io"},"versions":[{"version":"v1","freshness":"Stale"}]}]}`,
			`{"items":[{"metadata":{"name":"down.io"},"versions":[{"version":"v1","freshness":"Stale"}]}]}`,
		},
	} {
		gv, _ := ParsePath(c.path)
		if got, err := filter.Apply(t.Context(), gv, []byte(c.in)); err != nil || string(got) != c.want {
			t.Errorf("%s: got %s, with error %v", name, got, err)
		}
	}
}

type unreachable struct{}

func (unreachable) RoundTrip(*http.Request) (*http.Response, error) { return nil, http.ErrServerClosed }

func TestOnlyDiscoveryPathsParse(t *testing.T) {
	for path, want := range map[string]bool{
		"/api": true, "/api/v1": true, "/apis": true, "/apis/a": true, "/apis/a/v1": true,
		"": false, "/": false, "api": false, "/apix": false, "/api/v1/pods": false, "/apis//v1": false, "/apis/a/v1/b": false,
	} {
		if _, got := ParsePath(path); got != want {
			t.Errorf("%q parses: %v", path, got)
		}
	}
}
