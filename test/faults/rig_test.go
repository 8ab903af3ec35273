package faults_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// The proxy shares the watches of the one, and gives each watch of the other its own.
const (
	shared    = "configmaps"
	dedicated = "secrets"
)

var (
	both = []string{shared, dedicated}

	bothKinds   relay.Match = func(r relay.Request) bool { return r.Resource == shared || r.Resource == dedicated }
	bothWatches             = relay.Watches("").And(bothKinds)
	asProxy                 = relay.Token(bed.Reader.Token)
)

func isMetadata(r relay.Request) bool {
	return strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
}

// loads matches a stream's complete lists, but not its version probes or its audits.
func loads(resource string) relay.Match {
	return relay.FullLists(resource).And(asProxy).And(func(r relay.Request) bool { return !isMetadata(r) })
}

// audits matches the lists that the shared stream compares itself with.
var audits = relay.FullLists(shared).And(asProxy).And(isMetadata)

// before is middleware that does something before it forwards a matching request.
func before(match relay.Match, act func(*http.Request)) relay.Middleware {
	return func(next http.Handler) http.Handler {
		return relay.Handle(match, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			act(r)
			next.ServeHTTP(w, r)
		}))(next)
	}
}

// rig is a namespace and a proxy: proxy → sockets → requests → API server.
// It writes straight to the server, and always to both kinds, so one fault tests both sorts of watch.
type rig struct {
	t              *testing.T
	namespace      string
	direct, client *bed.Client
	requests       *relay.HTTP
	sockets        *relay.TCP
	proxy          *bed.Proxy
}

// newRig makes the test parallel, and uses the shared cluster.
func newRig(t *testing.T, args ...string) *rig {
	t.Helper()
	t.Parallel()
	return newRigOn(t, bed.Shared(t), relay.HTTPOptions{}, args...)
}

func newRigOn(t *testing.T, cluster *bed.Cluster, options relay.HTTPOptions, args ...string) *rig {
	t.Helper()
	r := &rig{t: t, direct: bed.NewClient(t, cluster.Endpoint, bed.Admin), requests: relay.StartHTTP(t, cluster.Endpoint, options)}
	r.namespace, r.sockets = r.direct.NewNamespace(), relay.StartTCP(t, r.requests.Endpoint)
	r.proxy = startProxy(t, r.sockets.Endpoint, args...)
	r.client = r.proxy.Client(bed.Admin)
	return r
}

const (
	// atOnce lets one consumer stand for a crowd.
	atOnce = "--share-at-once"
	// owned gives a proxy its default back: a stream that has one reader is on that reader's credential.
	owned = "--share-at-once=false"
)

func startProxy(t *testing.T, upstream bed.Endpoint, args ...string) *bed.Proxy {
	t.Helper()
	return bed.StartProxy(t, upstream, append([]string{"--max-backoff=500ms", atOnce}, args...)...)
}

func (r *rig) path(resource string) string { return bed.Collection("v1", resource, r.namespace) }

// object is both a ConfigMap and a Secret.
func object(name, value string, labels ...string) bed.Map {
	o := bed.ConfigMap(name, base64.StdEncoding.EncodeToString([]byte(value)), labels...)
	delete(o, "kind")
	return o
}

func (r *rig) create(name string, labels ...string) {
	r.t.Helper()
	r.createWith(name, "first", labels...)
}

func (r *rig) createWith(name, value string, labels ...string) {
	r.t.Helper()
	for _, resource := range both {
		r.direct.Create(r.path(resource), object(name, value, labels...))
	}
}

func (r *rig) change(name string, labels ...string) {
	r.t.Helper()
	for _, resource := range both {
		r.direct.Patch(r.path(resource)+"/"+name, object(name, bed.UniqueName("value"), labels...))
	}
}

func (r *rig) remove(name string) {
	r.t.Helper()
	for _, resource := range both {
		r.direct.Delete(r.path(resource) + "/" + name)
	}
}

// mark creates an object that every selector of these tests matches, and returns its name.
// A watch that has delivered it has delivered all that came before.
func (r *rig) mark() string {
	r.t.Helper()
	name := bed.UniqueName("mark")
	r.create(name, "picked=yes")
	return name
}

// cached lists a collection from the cache, once that has all that the cluster has.
func (r *rig) cached(path string) (list bed.List) {
	r.t.Helper()
	bed.Eventually(r.t, func() error {
		response := ask(r.t, r.client, bed.Query(path, "resourceVersion=0"))
		if response.Code != http.StatusOK || response.Reason() != "shared" {
			return fmt.Errorf("%s: %d from %s (%s): %.300s", path, response.Code, response.Source(), response.Reason(), response.Body)
		}
		list = bed.List{}
		response.Decode(r.t, &list)
		return bed.NewState(list).Diff(r.direct.List(path))
	})
	return list
}

func from(path, version string) string {
	return bed.Query(path, "watch=true&allowWatchBookmarks=true&resourceVersion="+version)
}

// pair is a watch through the proxy and one on the server, both from the same list.
type pair struct {
	*bed.Watch
	direct *bed.Watch
	list   bed.List
}

// watch returns once the upstream watch is open too, so that a fault can't miss it.
func (r *rig) watch(resource, selector string) pair {
	r.t.Helper()
	path, source := r.path(resource)+"?labelSelector="+selector, "dedicated"
	list := r.direct.List(path)
	if resource == shared {
		list, source = r.cached(path), "cache"
	}
	path = from(path, list.Metadata.ResourceVersion)
	p := pair{r.client.Watch(path), r.direct.Watch(path), list}
	expect(r.t, "the source of a watch of "+resource, p.Source(), source)
	r.waitWatching(resource)
	return p
}

func (r *rig) watchBoth() (cursor, own pair) {
	r.t.Helper()
	return r.watch(shared, ""), r.watch(dedicated, "")
}

func (r *rig) waitWatching(resources ...string) {
	r.t.Helper()
	for _, resource := range resources {
		waitAtLeast(r.t, "upstream watches of "+resource, 1, func() int { return r.requests.OpenWatches(resource) })
	}
}

// expectSame checks that the proxy has sent the very events that the server has, up to now.
func (r *rig) expectSame(pairs ...pair) {
	r.t.Helper()
	isMark := named(r.mark())
	for _, p := range pairs {
		expectSameEvents(r.t, p.Until(isMark), p.direct.Until(isMark))
	}
}

func expectSameEvents(t *testing.T, got, want []bed.Event) {
	t.Helper()
	got, want = changes(got), changes(want)
	if outline(got) != outline(want) {
		t.Fatalf("the proxy sent %v\nthe server sent %v", got, want)
	}
	for i := range got {
		if string(got[i].Object.Raw) != string(want[i].Object.Raw) {
			t.Errorf("the proxy sent %.1000s\nthe server sent %.1000s", got[i].Object.Raw, want[i].Object.Raw)
		}
	}
}

// consume starts a consumer that never reconnects, and whose version is the stream's own.
func (r *rig) consume(path string) *bed.Consumer {
	r.t.Helper()
	consumer := r.client.Consume(path)
	r.mark()
	consumer.WaitConverged(r.direct)
	return consumer
}

// interrupt cuts the upstream watches, and has reads of both kinds answered with a code until requests.Use.
func (r *rig) interrupt(code int) {
	r.t.Helper()
	r.requests.Use(relay.Answer(bothKinds, code))
	bed.WaitFor(r.t, "open upstream watches", 0, func() int { return r.requests.CutWatches(bothWatches) })
}

// report is the part of a cluster's status that these tests read.
type report struct {
	State   string
	Streams []struct {
		Resource, State string
		HistoryBytes    int
	}
	Consumers []struct{ Resource, Source, Reason string }
}

func reportOf(proxy *bed.Proxy) report {
	var status struct{ Clusters []report }
	proxy.Status(&status)
	return status.Clusters[0]
}

func (r *rig) waitStream(state string) {
	r.t.Helper()
	bed.WaitFor(r.t, "the stream's state", state, func() string {
		for _, stream := range reportOf(r.proxy).Streams {
			if stream.Resource == shared {
				return stream.State
			}
		}
		return "absent"
	})
}

// watchers counts the open watches that are fed by the cache, or by dedicated watches.
func watchers(proxy *bed.Proxy, source string) (count int) {
	for _, consumer := range reportOf(proxy).Consumers {
		if consumer.Source == source {
			count++
		}
	}
	return count
}

func (r *rig) resets(labels ...string) int {
	return int(r.proxy.Metrics().Sum("watchproxy_stream_resets_total", labels...))
}

func (r *rig) expectLoads(want int) {
	r.t.Helper()
	expect(r.t, "complete lists of "+shared, r.requests.Count(loads(shared)), want)
}
