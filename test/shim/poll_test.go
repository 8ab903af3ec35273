package shim_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var resourceVersions = regexp.MustCompile(`"resourceVersion":"(\d+)"`)

// listOnly takes the verb "watch" from all of discovery and refuses to watch ConfigMaps,
// whose resource versions it rewrites by a template.
func listOnly(version string) []relay.Middleware {
	rewrite := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if request := relay.Describe(r); request.Resource != "" && request.Resource != "configmaps" {
				next.ServeHTTP(w, r)
				return
			}
			r.Header.Del("Accept-Encoding")
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			body := bytes.ReplaceAll(answer.Body.Bytes(), []byte(`,"watch"`), nil)
			w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
			w.WriteHeader(answer.Code)
			_, _ = w.Write(resourceVersions.ReplaceAll(body, []byte(`"resourceVersion":"`+version+`"`)))
		})
	}
	return []relay.Middleware{relay.Answer(relay.Watches("configmaps"), http.StatusMethodNotAllowed), rewrite}
}

func TestAListOnlyResourceIsWatchedByPollingIfAsked(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]string{"numeric versions": "$1", "opaque versions": "12/$1", "no versions": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, listOnly(version), "--poll=configmaps", "--poll-interval=100ms")
			for _, accept := range []string{aggregated, "application/json"} {
				verbs := advertised(t, r.proxied, accept)
				if !slices.Contains(verbs["v1/configmaps"], "watch") || slices.Contains(verbs["v1/pods"], "watch") {
					t.Errorf("%s: ConfigMaps have %v, and Pods %v", accept, verbs["v1/configmaps"], verbs["v1/pods"])
				}
			}

			path := bed.ConfigMaps(r.direct.NewNamespace())
			first := r.direct.Create(path, bed.ConfigMap("a", "1"))
			watch := r.proxied.Watch(path)
			want := strings.ReplaceAll(version, "$1", first.ResourceVersion)
			if got := watch.Expect(bed.Added, "a").Object.ResourceVersion; got != want {
				t.Errorf("got version %q, want %q", got, want)
			}
			r.direct.Patch(path+"/a", bed.ConfigMap("a", "2"))
			watch.Expect(bed.Modified, "a")

			// Lists that fail must not look like deletes.
			failed := relay.Lists("configmaps").First(2)
			r.link.Use(append([]relay.Middleware{relay.Answer(failed, http.StatusInternalServerError)}, listOnly(version)...)...)
			r.direct.Create(path, bed.ConfigMap("b", "1"))
			watch.Expect(bed.Added, "b")
			r.direct.Delete(path + "/a")
			watch.Expect(bed.Deleted, "a")
		})
	}
}

func TestAPolledWatchStartsFromTheConsumersList(t *testing.T) {
	t.Parallel()
	pagesUnasked := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			query := r.URL.Query()
			query.Set("limit", "1")
			r.URL.RawQuery = query.Encode()
			next.ServeHTTP(w, r)
		})
	}
	r := start(t, append(listOnly("$1"), pagesUnasked), "--poll=configmaps", "--poll-interval=100ms")
	path := bed.ConfigMaps(r.direct.NewNamespace())
	r.direct.Create(path, bed.ConfigMap("a", "1"))
	r.direct.Create(path, bed.ConfigMap("b", "1"))
	var page struct {
		Metadata struct{ ResourceVersion, Continue string }
	}
	r.proxied.Get(path).Decode(t, &page)
	r.proxied.Get(path+"?continue="+page.Metadata.Continue).Decode(t, &page)

	r.direct.Delete(path + "/b")
	r.direct.Create(path, bed.ConfigMap("c", "1"))
	watch := r.proxied.Watch(path + "?resourceVersion=" + page.Metadata.ResourceVersion)
	watch.Expect(bed.Deleted, "b")
	watch.Expect(bed.Added, "c")
}

func TestAPolledWatchKeepsAnObjectThatWasRecreatedSinceAListWithoutVersion(t *testing.T) {
	t.Parallel()
	r := start(t, listOnly(""), "--poll=configmaps", "--poll-interval=100ms")
	path := bed.ConfigMaps(r.direct.NewNamespace())
	r.direct.Create(path, bed.ConfigMap("a", "1"))
	r.direct.Create(path, bed.ConfigMap("b", "1"))
	r.proxied.List(path)
	r.direct.Delete(path + "/a")
	r.direct.Delete(path + "/b")
	r.direct.Create(path, bed.ConfigMap("a", "2"))

	watch := r.proxied.Watch(path)
	watch.Expect(bed.Added, "a")
	watch.Expect(bed.Deleted, "b")
}

func TestAPolledWatchIsNotResumedFromAnEventsVersion(t *testing.T) {
	t.Parallel()
	r := start(t, listOnly("$1"), "--poll=configmaps", "--poll-interval=100ms")
	path := bed.ConfigMaps(r.direct.NewNamespace())
	version := r.direct.Create(path, bed.ConfigMap("a", "1")).ResourceVersion
	r.proxied.List(path + "?resourceVersionMatch=Exact&resourceVersion=" + version)
	watch := r.proxied.Watch(path + "?resourceVersion=" + version)
	r.direct.Create(path, bed.ConfigMap("b", "1"))
	watch.Expect(bed.Added, "b")
	r.direct.Delete(path + "/a")
	last := watch.Expect(bed.Deleted, "a").Object.ResourceVersion
	watch.Close()

	// The consumer holds b, which is neither in the state at that version nor in the present one.
	r.direct.Delete(path + "/b")
	if got := r.proxied.Watch(path + "?resourceVersion=" + last).Next(); got.Code() != http.StatusGone {
		t.Errorf("got %v, want a 410", got)
	}
}

func TestAListOnlyResourceIsNotPolledUnlessAsked(t *testing.T) {
	t.Parallel()
	r := start(t, listOnly("$1"))
	watch, err := r.proxied.TryWatch(bed.ConfigMaps(r.direct.NewNamespace()))
	bed.Check(t, err)
	expect(t, "the watch", watch.Response, http.StatusMethodNotAllowed, "")
}
