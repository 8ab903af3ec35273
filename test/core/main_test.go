// Package core_test proves, against the real server, that the proxy gives the cluster's answers and rights, within its limits.
package core_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the tests mostly wait for timers
	os.Exit(bed.RunTests(m))
}

// anyVersion is a read that the cache answers whenever it may.
const anyVersion = "resourceVersion=0"

// shareAtOnce lets one consumer stand for a crowd.
const shareAtOnce = "--share-at-once"

// fixture is a namespace of a parallel test's own.
type fixture struct {
	*bed.Cluster
	t                   *testing.T
	admin               *bed.Client
	namespace           string
	configMaps, secrets string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newFixtureOn(t, bed.Shared(t))
}

func newFixtureOn(t *testing.T, cluster *bed.Cluster) *fixture {
	t.Helper()
	f := &fixture{Cluster: cluster, t: t}
	f.admin = f.Client(bed.Admin)
	f.namespace = f.admin.NewNamespace()
	f.configMaps, f.secrets = bed.ConfigMaps(f.namespace), bed.Collection("v1", "secrets", f.namespace)
	return f
}

func (f *fixture) relay() *relay.HTTP { return relay.StartHTTP(f.t, f.Endpoint, relay.HTTPOptions{}) }

// proxyAs starts a proxy whose own credential is the user's.
func (f *fixture) proxyAs(own bed.User, upstream bed.Endpoint, args ...string) *bed.Proxy {
	kubeconfig := bed.Kubeconfig(f.t, bed.KubeContext{Name: "test", Endpoint: upstream, User: own})
	return bed.StartProxyWith(f.t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: args})
}

// userWith returns a new user with rights in the fixture's namespace.
func (f *fixture) userWith(rule bed.Rule, more ...bed.Rule) (bed.User, bed.Binding) {
	user := f.NewUser()
	return user, f.admin.Grant(user, f.namespace, rule, more...)
}

// deliver creates an object, which must be the next event of each watch.
func (f *fixture) deliver(collection string, watches ...*bed.Watch) {
	f.t.Helper()
	name := f.admin.Create(collection, named(bed.UniqueName("object"))).Name
	for _, watch := range watches {
		watch.Expect(bed.Added, name)
	}
}

// watchFrom opens a watch that the given source must serve.
func (f *fixture) watchFrom(source string, client *bed.Client, path string) *bed.Watch {
	f.t.Helper()
	watch := client.Watch(path)
	if watch.Source() != source {
		f.t.Fatalf("the watch of %s is from %q (%s), want %q", path, watch.Source(), watch.Reason(), source)
	}
	return watch
}

func named(name string) bed.Map { return bed.Map{"metadata": bed.Map{"name": name}} }

func get(client *bed.Client, path string) *bed.Response { return client.Do(http.MethodGet, path, nil) }

func tryWatch(t *testing.T, client *bed.Client, path string) *bed.Watch {
	t.Helper()
	watch, err := client.TryWatch(path)
	bed.Check(t, err)
	return watch
}

// isStatus checks that an answer is a failure in Kubernetes' form, whose message has the parts.
func isStatus(t *testing.T, response *bed.Response, code int, parts ...string) {
	t.Helper()
	var status struct {
		Kind, APIVersion, Status, Message string
		Code                              int
	}
	err := json.Unmarshal(response.Body, &status)
	whole := status.Kind == "Status" && status.APIVersion == "v1" && status.Status == "Failure"
	if err != nil || !whole || response.Code != code || status.Code != code || response.Header.Get("Content-Type") != "application/json" {
		t.Errorf("want a Status of code %d, got %d %.1000s", code, response.Code, response.Body)
		return
	}
	bed.Contains(t, status.Message, parts...)
}

type report struct {
	State      string
	CacheBytes int64
	Streams    []struct{ Resource, Namespace, State string }
	Consumers  []struct{ User, Source, Reason string }
	WriteLoops []struct {
		User, Resource, Object string
		Namespaces             []string
		Braked                 bool
	}
}

// reportOf returns the status of a proxy's one cluster.
func reportOf(proxy *bed.Proxy) report {
	var whole struct {
		CacheBytes int64
		Clusters   []report
	}
	proxy.Status(&whole)
	whole.Clusters[0].CacheBytes = whole.CacheBytes
	return whole.Clusters[0]
}

func waitMetric(t *testing.T, proxy *bed.Proxy, want float64, name string, labels ...string) {
	t.Helper()
	bed.WaitFor(t, fmt.Sprint(name, labels), want, func() float64 { return proxy.Metrics().Sum(name, labels...) })
}
