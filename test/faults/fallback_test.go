package faults_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestAnEmptyAnswerInPlaceOfA410LeadsToAList(t *testing.T) {
	r := newRig(t)
	cursor, own := r.watchBoth()
	r.interrupt(http.StatusServiceUnavailable)
	r.create("missed")
	expired := map[string]string{shared: cursor.list.Metadata.ResourceVersion, dedicated: own.list.Metadata.ResourceVersion}
	isExpired := bothWatches.And(func(request relay.Request) bool {
		return request.Query.Get("resourceVersion") == expired[request.Resource]
	})
	r.requests.Use(relay.Handle(isExpired, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
	})))
	cursor.Expect(bed.Added, "missed")
	expectError(t, own.Watch, http.StatusGone, "list again")
	r.expectLoads(2)
}

func TestAWatcherLeavesAFailingStreamForItsOwnWatchAndComesBack(t *testing.T) {
	r := newRig(t)
	cursor := r.watch(shared, "")
	r.requests.Use(relay.Answer(relay.Resource(shared).And(asProxy), http.StatusTooManyRequests))
	r.requests.CutWatches(relay.Watches(shared))
	r.expectSame(cursor)
	expect(t, "dedicated watchers", watchers(r.proxy, "dedicated"), 1)

	r.requests.Use()
	bed.WaitFor(t, "watchers on the stream", 1, func() int {
		r.expectSame(cursor)
		return watchers(r.proxy, "cache")
	})
}

func TestConsumersGetWarningsAboutTheResourceButNotAboutTheProxysToken(t *testing.T) {
	r := newRig(t)
	const aboutToken = "auto-generated secret-based tokens"
	warn := func(match relay.Match, text string) relay.Middleware {
		return func(next http.Handler) http.Handler {
			return relay.Handle(match, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				w.Header().Add("Warning", `299 - "`+text+`"`)
				next.ServeHTTP(w, request)
			}))(next)
		}
	}
	r.requests.Use(warn(asProxy, aboutToken), warn(bothKinds, "the resource is deprecated"))
	issued := r.proxy.Client(r.proxy.Issue("--as-proxy"))
	r.cached(r.path(shared))
	for _, client := range []*bed.Client{r.client, issued} {
		for _, resource := range both {
			for _, query := range []string{"", "?resourceVersion=0", "?watch=true"} {
				warnings := ask(t, client, r.path(resource)+query).Header.Values("Warning")
				expect(t, resource+query, strings.Join(warnings, ", "), `299 - "the resource is deprecated"`)
			}
		}
	}
	r.proxy.WaitLog(aboutToken)
}
