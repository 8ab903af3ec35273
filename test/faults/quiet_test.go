package faults_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// lateHeaders is a gateway's writer that sends the headers only with the body, or at its end.
type lateHeaders struct {
	http.ResponseWriter
	written atomic.Bool
}

func (w *lateHeaders) Write(p []byte) (int, error) {
	w.written.Store(true)
	return w.ResponseWriter.Write(p)
}

func (w *lateHeaders) Flush() {
	if w.written.Load() {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func holdHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(&lateHeaders{ResponseWriter: w}, r) })
}

func TestQuietWatchesOfEventsOutlastCompaction(t *testing.T) {
	t.Parallel()
	cluster := bed.StartCluster(t, "--etcd-compaction-interval=2s")
	together(t, func() {}, map[string]scenario{
		"with nothing between":                func(t *testing.T, _ func()) { quietEventsOutlastCompaction(t, cluster) },
		"behind a gateway that holds headers": func(t *testing.T, _ func()) { quietEventsOutlastCompaction(t, cluster, holdHeaders) },
	})
}

func quietEventsOutlastCompaction(t *testing.T, cluster *bed.Cluster, gateway ...relay.Middleware) {
	r := newRigOn(t, cluster, relay.HTTPOptions{}, "--silence-timeout=10s", "--max-staleness=5s")
	r.requests.Use(gateway...)
	path := r.path("events")
	first := r.client.Watch(from(path, r.cached(path).Metadata.ResourceVersion))
	r.mark()
	version := r.direct.List(path).Metadata.ResourceVersion
	later, selected := r.client.Watch(from(path, version)), r.client.Watch(from(path+"?fieldSelector=reason%3DTested", version))

	// Four watches take longer than the silence timeout.
	bed.WaitFor(t, "the version has been compacted, and the watch replaced", true, func() bool {
		r.mark()
		exact := ask(t, r.direct, path+"?resourceVersionMatch=Exact&resourceVersion="+version)
		return exact.Code == http.StatusGone && r.requests.Count(relay.Watches("events").And(asProxy)) >= 4
	})
	r.createEvents(1)
	for _, w := range []*bed.Watch{first, later, selected} {
		w.Expect(bed.Added, "event-0")
	}
	expect(t, "lists of Events", r.requests.Count(loads("events")), 1)
	expect(t, "the stream's failures", reportOf(r.proxy).Streams[0].Reconnects, 0)
}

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
