package view

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/fair/fairtest"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// rig is the views of a model cluster, in virtual time. Its consumer is alice.
type rig struct {
	*Resolver
	*authorizer
	t         *testing.T
	model     *kubetest.Cluster
	own, hers *kubetest.Link
	catalog   Catalog
	settings  settings.Cluster
	health    atomic.Pointer[cluster.Health]
	// charged is what the views have said that they remember.
	charged atomic.Int64
}

var errDraining = errors.New("draining")

func startRig(t *testing.T, a *authorizer, own, hers *kubetest.Link) *rig {
	r := &rig{t: t, authorizer: a, model: a.model, own: own, hers: hers, settings: settings.DefaultCluster()}
	r.settings.Streams.SilenceTimeout = time.Hour
	r.health.Store(&cluster.Health{})
	rules := func() read.Rules { return read.Rules{Settings: &r.settings, HasCredential: true, SameAnswers: true} }
	memory, counters := budget.New(1<<30, 100), metrics.New()
	shared := cache.New(cache.Options{
		Own: read.Own{Transport: own}, Identity: func() string { return "" }, Rules: rules, Budget: memory, Metrics: counters,
	})
	checker := access.NewChecker(access.Options{
		Rules: rules, Own: read.Own{Transport: a}, Premises: plainServer{}, Names: identity.NewNames(func(error) {}),
		Reviews: counters.AccessReviews.MustCurryWith(prometheus.Labels{"cluster": ""}),
	})
	r.Resolver = NewResolver(Options{
		Cache: read.InTurn(shared), Access: checker, Rules: rules, Own: read.Own{Transport: own}, Observe: shared.Observe,
		Memory: fairtest.Holds(fair.NewMemory(0, memory)), Starting: func(context.Context) error { return nil },
		Charge: func(delta int64) { r.charged.Add(delta) }, Health: r.health.Load, Draining: errDraining,
	})
	running := task.Start(shared.Run, checker.Run, r.Run)
	t.Cleanup(func() {
		running.Close()
		synctest.Wait()
		kubetest.Equal(t, "the bytes that are still charged", r.charged.Load(), 0)
	})
	return r
}

// inRig binds alice in the namespaces.
func inRig(t *testing.T, allowed []string, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		model := kubetest.NewCluster("pods")
		for _, key := range []string{"x/a", "x/b", "y/a", "z/a"} {
			model.Put(key, "red")
		}
		a := newAuthorizer(model)
		for _, namespace := range allowed {
			a.bind(namespace, alice, "pods")
		}
		test(t, startRig(t, a, model.NewLink(), model.NewLink()))
	})
}

// replica is another proxy of the same cluster.
func (r *rig) replica() *rig {
	return startRig(r.t, r.authorizer, r.model.NewLink(), r.model.NewLink())
}

func (r *rig) setDown(isDown bool) {
	health := &cluster.Health{}
	if isDown {
		health.State, health.DownSince = status.ClusterDown, time.Now()
	}
	for _, link := range []*kubetest.Link{r.own, r.hers} {
		link.Change(func(f *kubetest.Faults) { f.Down = isDown })
		link.Cut()
	}
	r.change(func() { r.isDown = isDown })
	r.health.Store(health)
	r.Access.NoteHealth(health)
}

type plainServer struct{}

func (plainServer) Check(context.Context, status.PremiseName) (bool, error) { return true, nil }
func (plainServer) Holds(status.PremiseName) bool                           { return true }

// RoundTrip is alice's way to the cluster.
func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPost {
		return r.review(request)
	}
	if target, _ := apipath.Parse(request.URL.Path); r.reasonFor(target.Namespace) == "" {
		return kubetest.Response(http.StatusForbidden, ""), nil
	}
	return r.hers.RoundTrip(request)
}

// cost is the number of requests for pods and reviews that the cluster gets during some work.
func (r *rig) cost(work func()) int {
	count := func() int { return r.own.Count() + r.hers.Count() + int(r.reviews.Load()) }
	before := count()
	work()
	synctest.Wait()
	return count() - before
}

func (r *rig) mine() read.Reader { return r.asAlice(r.Mine()) }

func (r *rig) named(namespaces ...string) read.Reader {
	if err := r.catalog.Set(map[string]settings.View{"team": {Namespaces: namespaces}}); err != nil {
		r.t.Fatal(err)
	}
	return r.asAlice(r.Named(r.catalog.Get("team"), Resource{HasNamespaces: true}))
}

func (r *rig) asAlice(view read.Reader) read.Reader { return r.as("alice", "port 1", view) }

// as gives the view to alice with one of her tokens, on one of her connections.
func (r *rig) as(token, connection string, view read.Reader) read.Reader {
	header := http.Header{"Authorization": {"Bearer " + token}}
	consumer, _ := (&identity.Identifier{NoCredential: r}).Identify(&http.Request{Header: header})
	return asConsumer{view, consumer, connection}
}

// asConsumer makes each caller an access.Asker.
type asConsumer struct {
	next       read.Reader
	consumer   *identity.Consumer
	connection string
}

type testAsker struct {
	read.Caller
	consumer   *identity.Consumer
	connection string
}

func (a testAsker) Connection() string                                { return a.connection }
func (a testAsker) Consumer() *identity.Consumer                      { return a.consumer }
func (a testAsker) RoundTrip(r *http.Request) (*http.Response, error) { return a.consumer.RoundTrip(r) }

func (a asConsumer) List(ctx context.Context, r read.Request) (*read.Page, error) {
	r.Caller = testAsker{r.Caller, a.consumer, a.connection}
	return a.next.List(ctx, r)
}

func (a asConsumer) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	r.Caller = testAsker{r.Caller, a.consumer, a.connection}
	return a.next.Watch(ctx, r)
}

func (r *rig) request(rawQuery string) read.Request {
	q := read.Request{
		Collection: r.model.Collection(""), Options: kubetest.Options(r.t, rawQuery),
		Accept: string(wire.JSON), Caller: readtest.Caller{},
	}
	q.Preference.Encoding = wire.JSON
	return q
}

func (r *rig) list(view read.Reader, rawQuery string) (keys string, page *read.Page) {
	r.t.Helper()
	page, err := view.List(r.t.Context(), r.request(rawQuery))
	if err != nil {
		r.t.Fatal(err)
	}
	for o, err := range page.All() {
		if err != nil {
			r.t.Fatal(err)
		}
		keys += " " + o.Key
	}
	return strings.TrimSpace(keys), page
}

func (r *rig) watch(view read.Reader, from string) *readtest.Watcher {
	r.t.Helper()
	w, err := readtest.Open(r.t.Context(), view, r.request("watch=1&resourceVersion="+from))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(w.Close)
	return w
}

// expect checks a watch's next changes, by their keys.
func (r *rig) expect(w *readtest.Watcher, want string) {
	r.t.Helper()
	var keys []string
	for len(keys) < len(strings.Fields(want)) {
		batch, err := w.Next()
		if err != nil {
			r.t.Fatalf("got %v after %v, want %s", err, keys, want)
		}
		for _, event := range batch.Events() {
			keys = append(keys, event.Object.Key)
		}
		batch.Reset()
	}
	kubetest.Equal(r.t, "the changes", strings.Join(keys, " "), want)
}

// expectEnd checks that a watch ends with no more changes.
func (r *rig) expectEnd(w *readtest.Watcher, want error) {
	r.t.Helper()
	for {
		batch, err := w.Next()
		if err != nil {
			kubetest.Equal(r.t, "the watch's end", err, want)
			return
		}
		if batch.Len() > 0 {
			r.t.Fatalf("got %s, want %v", kubetest.Outline(batch.Events()), want)
		}
	}
}

// inform lists and then watches.
func (r *rig) inform(view read.Reader) (w *readtest.Watcher, version string) {
	r.t.Helper()
	_, page := r.list(view, "resourceVersion=0")
	return r.watch(view, page.ResourceVersion), page.ResourceVersion
}

// many returns so many namespaces.
func many(count int) (namespaces []string) {
	for i := range count {
		namespaces = append(namespaces, fmt.Sprint("n", i))
	}
	return namespaces
}
