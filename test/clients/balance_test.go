package clients_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// fixedCost is how many requests more than a direct connection the proxy may cost a cluster in any one phase.
const fixedCost = 12

// rbacRelist is what it takes to follow the four kinds of RBAC again, once their versions have expired.
const rbacRelist = 4 * 4

// fixedBytes is for the cluster's roles and bindings, which the proxy may come to list.
const fixedBytes = 256 << 10

// way is one route to a cluster: consumers → perhaps a proxy → sockets → requests → API server.
type way struct {
	bed.Endpoint
	requests *relay.HTTP
	sockets  *relay.TCP
	counted  time.Time
	stop     []func()
	// hasSeen report whether each consumer has the object of that name.
	hasSeen []func(name string) bool
}

// balance runs the same consumers direct and proxied, on one cluster.
type balance struct {
	t               *testing.T
	cluster         *bed.Cluster
	admin           *bed.Client
	user            bed.User
	namespace       string
	crd             bed.CRD
	direct, proxied *way
}

// builtIn can all be made from metadata alone.
var builtIn = []string{"v1/configmaps", "v1/serviceaccounts", "v1/endpoints", "v1/limitranges", "v1/resourcequotas",
	"coordination.k8s.io/v1/leases", "networking.k8s.io/v1/networkpolicies", "policy/v1/poddisruptionbudgets",
	"rbac.authorization.k8s.io/v1/roles"}

func newBalance(t *testing.T, cluster *bed.Cluster) *balance {
	b := &balance{t: t, cluster: cluster, admin: cluster.Client(bed.Admin).For(t), user: cluster.NewUser()}
	b.namespace, b.crd = b.admin.NewNamespace(), b.admin.CreateCRD(bed.CRD{})
	b.admin.Grant(b.user, b.namespace, bed.Read("*.*"))
	for i := range 100 {
		b.admin.Create(bed.ConfigMaps(b.namespace), bed.ConfigMap(fmt.Sprint("old-", i), rand.Text()))
	}
	open := func() *way {
		w := &way{requests: relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})}
		w.sockets = relay.StartTCP(t, w.requests.Endpoint)
		w.Endpoint = w.sockets.Endpoint
		return w
	}
	b.direct, b.proxied = open(), open()
	b.proxied.Endpoint = bed.StartProxy(t, b.proxied.Endpoint, "--dead-connection-timeout=10s").Endpoint
	return b
}

func (b *balance) resources() []schema.GroupVersionResource {
	all := []schema.GroupVersionResource{{Group: b.crd.Group, Version: "v1", Resource: b.crd.Plural}}
	for _, name := range builtIn {
		groupVersion, _ := schema.ParseGroupVersion(path.Dir(name))
		all = append(all, groupVersion.WithResource(path.Base(name)))
	}
	return all
}

// startInformers starts ten: controller-runtime's on ConfigMaps, and client-go's on the rest.
func (b *balance) startInformers(w *way) {
	config := w.Config(b.user)
	config.QPS = -1
	for _, resource := range b.resources() {
		var informer toolscache.SharedIndexInformer
		if resource.Resource == "configmaps" {
			informer = b.startOperatorCache(w, config)
		} else {
			informer = dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, b.namespace, 0, nil, nil).Informer()
			w.stop = append(w.stop, inBackground(b.t, informer.RunWithContext))
		}
		w.hasSeen = append(w.hasSeen, func(name string) bool {
			_, exists, _ := informer.GetStore().GetByKey(b.namespace + "/" + name)
			return exists
		})
		bed.WaitFor(b.t, "synced", true, informer.HasSynced)
	}
}

func (b *balance) startOperatorCache(w *way, config *rest.Config) (informer toolscache.SharedIndexInformer) {
	operator, err := cache.New(config, cache.Options{
		DefaultNamespaces: map[string]cache.Config{b.namespace: {}},
		NewInformer: func(lw toolscache.ListerWatcher, o runtime.Object, resync time.Duration, i toolscache.Indexers) toolscache.SharedIndexInformer {
			informer = toolscache.NewSharedIndexInformer(lw, o, resync, i)
			return informer
		},
	})
	bed.Check(b.t, err)
	_, err = operator.GetInformer(b.t.Context(), &corev1.ConfigMap{})
	bed.Check(b.t, err)
	w.stop = append(w.stop, inBackground(b.t, func(ctx context.Context) { _ = operator.Start(ctx) }))
	return informer
}

func (w *way) stopAll() {
	for _, stop := range w.stop {
		stop()
	}
	w.stop, w.hasSeen = nil, nil
}

// phase takes some steps, and compares what they have cost.
func (b *balance) phase(name string, allowance int, steps ...func(*way)) {
	b.t.Helper()
	for _, step := range steps {
		b.onBothSides(step)
	}
	direct, directBytes, _ := b.direct.take()
	proxied, proxiedBytes, what := b.proxied.take()
	b.t.Logf("%s: %d requests and %d KiB directly, %d and %d KiB through the proxy", name, direct, directBytes>>10, proxied, proxiedBytes>>10)
	if proxied > direct+allowance || proxiedBytes > directBytes+fixedBytes {
		b.t.Errorf("%s: the proxy costs too much: %v", name, what)
	}
}

// onBothSides returns once every consumer has an object that was made after the step.
func (b *balance) onBothSides(step func(*way)) {
	b.t.Helper()
	ways := []*way{b.direct, b.proxied}
	for _, w := range ways {
		step(w)
	}
	mark := bed.UniqueName("mark")
	for _, r := range b.resources() {
		object := bed.Map{"metadata": bed.Map{"name": mark}}
		if r.Group == b.crd.Group {
			object = b.crd.Object(mark, "")
		}
		b.admin.Create(bed.Collection(r.GroupVersion().String(), r.Resource, b.namespace), object)
	}
	for _, w := range ways {
		for _, hasSeen := range w.hasSeen {
			bed.WaitFor(b.t, "a consumer has the mark", true, func() bool { return hasSeen(mark) })
		}
	}
}

// take returns what has reached the API server since it was last called.
// Probes of its health are left out, since their number depends on the time that passes.
func (w *way) take() (requests int, bytes int64, what map[string]int) {
	since := w.counted
	w.counted, what = time.Now(), map[string]int{}
	for _, r := range w.requests.Requests(relay.Any) {
		if r.Path == "/readyz" || r.Path == "/version" {
			continue
		}
		if bytes += r.Bytes; r.Time.After(since) {
			requests++
			what[fmt.Sprint(r.Verb, " ", r.Code, " ", cmp.Or(r.Resource, r.Path))]++
		}
	}
	w.requests.Forget()
	return requests, bytes, what
}

// rest outlasts what a new read may rest on.
func (b *balance) rest(w *way) {
	if w == b.proxied {
		bed.Sleep(b.t.Context(), 11*time.Second)
	}
}

func (b *balance) restart(w *way) {
	w.stopAll()
	b.startInformers(w)
}

// The feature gate and the environment are the whole process's, so this test runs alone.
func TestAConsumerCostsTheClusterNoMoreThroughTheProxyThanDirectly(t *testing.T) {
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "5")
	t.Setenv("HTTP2_PING_TIMEOUT_SECONDS", "5")
	cluster := bed.StartCluster(t)
	for _, streaming := range []bool{true, false} {
		t.Run(fmt.Sprint("streaming lists ", streaming), func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, streaming)
			b := newBalance(t, cluster)
			b.phase("the start", fixedCost, b.startInformers)
			b.phase("at rest", 0, b.rest)
			b.phase("a restart", fixedCost, b.restart)
			b.phase("at rest again", 0, b.rest)
			b.phase("another restart", 2, b.restart)
			if streaming {
				return
			}
			// The rest takes in the checks that follow a fault.
			b.phase("a silent cut", fixedCost, func(w *way) { w.sockets.Freeze() }, b.rest)
			// How often a server is tried before it is ready depends only on the time that passes.
			b.direct.sockets.Refuse()
			b.proxied.sockets.Refuse()
			cluster.Restart()
			b.phase("the API server's restart", fixedCost+rbacRelist, func(w *way) { w.sockets.Heal() }, b.rest)
		})
	}
}

// The watches begin in each way that those of the parity test do.
func TestAWatchCostsOneRequestHoweverItBegins(t *testing.T) {
	t.Parallel()
	r := start(t, "--share-at-once=false")
	r.direct.Create(r.path, bed.ConfigMap("a", "old"))
	client := r.proxy.Client(r.user)
	for name, c := range map[string]struct {
		selector, start string
		lists           bool
	}{
		"with state":     {"labelSelector=!a", "", false},
		"from a list":    {"fieldSelector=metadata.name%3Da", "", true},
		"streaming list": {"labelSelector=!b", "&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true", false},
	} {
		before, want := r.link.Count(relay.Resource("configmaps")), 1
		if c.lists {
			c.start, want = "&resourceVersion="+client.List(r.path+"?"+c.selector).Metadata.ResourceVersion, 2
		}
		watch := client.Watch(r.path + "?" + c.selector + c.start)
		if got := r.link.Count(relay.Resource("configmaps")) - before; got != want || watch.Source() != "cache" {
			t.Errorf("%s: %d requests, from %q", name, got, watch.Source())
		}
	}
	if reviews := r.link.Count(relay.Resource("selfsubjectaccessreviews")); reviews > 0 {
		t.Errorf("there were %d reviews", reviews)
	}
}

// One such watch is left to the cluster, since a stream would make its list again.
func TestACrowdOfTableWatchesOnOneCredentialSharesAStream(t *testing.T) {
	t.Parallel()
	r := start(t, "--share-at-once=false")
	version := r.direct.Create(r.path, bed.ConfigMap("a", "old")).ResourceVersion
	client := r.proxy.Client(r.user).With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1")
	source := func() string { return client.Watch(r.path + "?resourceVersion=" + version).Source() }
	if first := source(); first != "dedicated" {
		t.Errorf("the first watch is from %q", first)
	}
	bed.WaitFor(t, "the source of a later watch", "cache", source)
}
