package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// scenario is a subtest that prepares, calls happen, and then checks.
type scenario func(t *testing.T, happen func())

// together runs scenarios side by side, and has one costly event serve them all.
func together(t *testing.T, event func(), scenarios map[string]scenario) {
	var preparing, running sync.WaitGroup
	over := make(chan struct{})
	defer running.Wait()
	defer close(over)
	for name, run := range scenarios {
		preparing.Add(1)
		prepared := sync.OnceFunc(preparing.Done)
		running.Go(func() {
			defer prepared()
			t.Run(name, func(t *testing.T) { run(t, func() { prepared(); <-over }) })
		})
	}
	preparing.Wait()
	event()
}

// One control plane serves all the tests that take it down.
func TestWhenTheControlPlaneRestarts(t *testing.T) {
	t.Parallel()
	cluster := bed.StartCluster(t)
	t.Run("from a backup watchers get 410 and the cache matches the cluster", func(t *testing.T) {
		followsARestore(t, cluster)
	})
	on := func(test func(*testing.T, *bed.Cluster, func(), ...string), args ...string) scenario {
		return func(t *testing.T, restart func()) { test(t, cluster, restart, args...) }
	}
	together(t, cluster.Restart, map[string]scenario{
		"a consumer that never reconnects stays correct": on(staysCorrect),
		"so does one that owns its stream":               on(staysCorrect, owned),
		"a watch that has just begun lives":              on(newWatchLives),
		"so does that of a second identity":              on(newWatchLives, owned),
		"a sidecar's watches live":                       on(sidecarLives),
		"no reader is told 401 403 or 404":               on(isNeverRefused),
		"nor is one that owns its streams":               on(isNeverRefused, owned),
		"a crowd costs one list for each stream":         on(crowdListsLittle),
	})
}

// Its version is that of a write to another resource, which no event of the stream has had.
func newWatchLives(t *testing.T, cluster *bed.Cluster, restart func(), args ...string) {
	r := newRigOn(t, cluster, relay.HTTPOptions{}, args...)
	user := cluster.NewUser()
	first := r.client.Consume(r.path(shared))
	r.direct.Grant(user, r.namespace, bed.Read(shared))
	var watches []*bed.Watch
	for _, reader := range []*bed.Client{r.client, r.proxy.Client(user)} {
		r.direct.Create(r.path("serviceaccounts"), bed.Map{"metadata": bed.Map{"name": bed.UniqueName("elsewhere")}})
		watches = append(watches, reader.Watch(from(r.path(shared), reader.List(r.path(shared)).Metadata.ResourceVersion)))
	}
	restart()

	mark := r.mark()
	first.WaitConverged(r.direct)
	for _, watch := range watches {
		expect(t, "what a watch got", outline(changes(watch.Until(named(mark)))), "ADDED "+mark)
	}
	if log := r.proxy.Log(); strings.Contains(log, "RBAC") {
		t.Errorf("an ordinary restart was put down to RBAC:\n%s", log)
	}
}

// The proxy has the operator's credential, and so may read no CRD and no RBAC object.
func sidecarLives(t *testing.T, cluster *bed.Cluster, restart func(), _ ...string) {
	direct, operator := bed.NewClient(t, cluster.Endpoint, bed.Admin), cluster.NewUser()
	namespace, crd := direct.NewNamespace(), direct.CreateCRD(bed.CRD{})
	direct.Grant(operator, namespace, bed.Read("secrets"), bed.Read(crd.Plural+"."+crd.Group))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: cluster.Endpoint, User: operator}),
		Args:       []string{"--max-backoff=500ms", "--cache-secrets"},
	})
	secrets := bed.Collection("v1", "secrets", namespace)
	consumers := []*bed.Consumer{proxy.Client(operator).Consume(secrets), proxy.Client(operator).Consume(crd.Path(namespace))}
	restart()

	direct.WaitServed(crd)
	direct.Create(secrets, object("later", "first"))
	direct.Create(crd.Path(namespace), crd.Object("later", "first"))
	for _, consumer := range consumers {
		consumer.WaitConverged(direct)
	}
}

func staysCorrect(t *testing.T, cluster *bed.Cluster, restart func(), args ...string) {
	r := newRigOn(t, cluster, relay.HTTPOptions{}, args...)
	for _, name := range []string{"changed", "deleted", "leaves", "recreated", "untouched"} {
		r.create(name, "picked=yes")
	}
	consumers := []*bed.Consumer{r.consume(r.path(shared)), r.consume(r.path(shared) + "?labelSelector=picked%3Dyes")}
	own := r.watch(dedicated, "")

	r.takeDown()
	r.remove("deleted")
	r.change("changed")
	r.change("leaves", "picked=no")
	r.remove("recreated")
	r.create("recreated", "picked=yes")
	r.create("created", "picked=yes")
	restart()
	r.sockets.Heal()

	r.mark()
	for _, consumer := range consumers {
		consumer.WaitConverged(r.direct)
	}
	expect(t, "lists after a 410", r.proxy.Metrics().Sum("watchproxy_upstream_lists_total", "cause=expired"), 1)
	expect(t, "resets", r.resets(), 0)
	expectError(t, own.Watch, http.StatusGone)
}

// A server that is starting refuses those whose RBAC rules it has yet to read, and knows no custom resource.
func isNeverRefused(t *testing.T, cluster *bed.Cluster, restart func(), args ...string) {
	direct, user := bed.NewClient(t, cluster.Endpoint, bed.Admin), cluster.NewUser()
	namespace, crd := direct.NewNamespace(), direct.CreateCRD(bed.CRD{})
	direct.Grant(user, namespace, bed.Read(shared), bed.Read(dedicated), bed.Read(crd.Plural+"."+crd.Group))
	client := startProxy(t, cluster.Endpoint, args...).Client(user)
	paths := []string{bed.ConfigMaps(namespace), bed.Collection("v1", dedicated, namespace), crd.Path(namespace)}

	ctx, stop := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	defer asking.Wait()
	defer stop()
	var outages atomic.Int64
	var consumers []*bed.Consumer
	for _, path := range paths {
		consumers = append(consumers, client.Reflect(path))
		asking.Go(func() {
			for bed.Sleep(ctx, 100*time.Millisecond) {
				switch response, err := client.Try(http.MethodGet, path, nil); {
				case err != nil: // the server died in the middle of its answer
				case response.Code == http.StatusServiceUnavailable:
					outages.Add(1)
				case response.Code != http.StatusOK && response.Code != http.StatusTooManyRequests:
					t.Errorf("%v, from %s (%s)", response.Err(), response.Source(), response.Reason())
				}
			}
		})
	}
	restart()
	for i, path := range paths {
		bed.Eventually(t, func() error { return client.Probe(path) })
		consumers[i].WaitConverged(direct)
	}
	if outages.Load() == 0 {
		t.Error("no request met the outage")
	}
}

// limitLoads is middleware that fails the test if too many lists of a group's streams are under way at once.
func limitLoads(t *testing.T, group string, limit int64) relay.Middleware {
	// A list that stalls for this long no longer holds up the others, and on a busy machine one may.
	const patience = 5 * time.Second
	inGroup := func(r relay.Request) bool { return r.Group == group }
	began, underWay := time.Now(), new(atomic.Int64)
	return before(loads("").And(inGroup), func(r *http.Request) {
		defer underWay.Add(-1)
		if count := underWay.Add(1); count > limit*int64(1+time.Since(began)/patience) {
			t.Errorf("%d lists were under way at once, after %v", count, time.Since(began))
		}
		bed.Sleep(r.Context(), 100*time.Millisecond) // long enough for lists that nothing holds back to overlap
	})
}

func crowdListsLittle(t *testing.T, cluster *bed.Cluster, restart func(), _ ...string) {
	const kinds, perKind, maxLists = 20, 10, 4
	r := newRigOn(t, cluster, relay.HTTPOptions{}, fmt.Sprint("--max-concurrent-lists=", maxLists), "--max-backoff=2s", "--shutdown-grace-period=2s")
	crds := make([]bed.CRD, kinds)
	for i := range crds {
		crds[i] = r.direct.PostCRD(bed.CRD{Group: r.namespace + ".example.com"})
	}
	for _, crd := range crds {
		ask(t, r.direct, crd.Path("")+"?resourceVersion=0") // so that their watch caches start side by side
	}
	consumers := map[string][]*bed.Consumer{}
	for _, crd := range crds {
		r.direct.WaitServed(crd)
		r.cached(crd.Path(""))
		for range perKind {
			consumers[crd.Plural] = append(consumers[crd.Plural], r.client.Reflect(crd.Path("")))
		}
	}
	converge := func() {
		t.Helper()
		name := bed.UniqueName("mark")
		for _, crd := range crds {
			r.direct.Create(crd.Path(r.namespace), crd.Object(name, "first"))
		}
		for _, crd := range crds {
			list := r.direct.List(crd.Path(""))
			for _, consumer := range consumers[crd.Plural] {
				bed.Eventually(t, func() error { return consumer.Diff(list) })
			}
		}
	}
	converge()

	for _, outage := range []struct{ begin, end func() }{
		{func() { r.takeDown(); restart() }, r.sockets.Heal},
		{r.proxy.Stop, r.proxy.Start},
	} {
		outage.begin()
		r.requests.Forget()
		r.requests.Use(limitLoads(t, crds[0].Group, maxLists))
		outage.end()
		converge()
		bed.WaitFor(t, "watchers on the cache", kinds*perKind, func() int { return watchers(r.proxy, "cache") })
		for _, crd := range crds {
			bed.WaitFor(t, "upstream watches of "+crd.Plural, 1, func() int { return r.requests.OpenWatches(crd.Plural) })
			// A stream that can resume lists nothing, but compares itself with a list after an outage.
			if count := r.requests.Count(relay.FullLists(crd.Plural).And(served)); count < 1 || count > 2 {
				t.Errorf("%s were listed %d times", crd.Plural, count)
			}
		}
	}
	for plural, group := range consumers {
		for _, consumer := range group {
			expect(t, "the lists of a consumer of "+plural, consumer.Stats().Lists, 1)
		}
	}
}
