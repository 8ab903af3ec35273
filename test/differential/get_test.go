package differential_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	atZero       = "resourceVersion=0"
	singleObject = "forward/single-object"
	notHeld      = "forward/not-held"
)

func (s side) get(t *testing.T, f format, path string) *bed.Response {
	t.Helper()
	return s.For(t).With("Accept", f.accept).Do(http.MethodGet, path, nil)
}

// awaitOrigin repeats a request until it is answered in the wanted way.
func awaitOrigin(t *testing.T, want string, ask func() *bed.Response) (answer *bed.Response) {
	t.Helper()
	bed.Eventually(t, func() error {
		answer = ask()
		if origin(answer) != want {
			return fmt.Errorf("answered %d as %s, want %s", answer.Code, origin(answer), want)
		}
		return nil
	})
	return answer
}

func TestAGetAtVersionZeroFromAStreamEqualsTheServers(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace, crd := r.direct.NewNamespace(), r.direct.CreateCRD(bed.CRD{})
	for _, k := range []kind{
		podTemplates,
		{apiVersion: "rbac.authorization.k8s.io/v1", name: "ClusterRole", resource: "clusterroles", clusterScoped: true},
		{apiVersion: crd.APIVersion(), name: crd.Kind, resource: crd.Plural, body: bed.Map{"a": 1.5}},
	} {
		path := k.path(namespace)
		listed, watched := bed.UniqueName("listed"), bed.UniqueName("watched")
		r.direct.Create(path, k.object(listed, "web"))
		for _, f := range cachedFormats {
			awaitOrigin(t, shared, func() *bed.Response { return r.proxied.list(t, f, query(path, atZero)) })
		}
		r.direct.Create(path, k.object(watched, "web"))

		for _, f := range cachedFormats {
			for _, name := range []string{listed, watched} {
				object := path + "/" + name
				got := awaitOrigin(t, shared, func() *bed.Response { return r.proxied.get(t, f, query(object, atZero, "timeout=5s")) })
				expectSameAnswer(t, f.name+" "+object, got, r.direct.get(t, f, object))
			}
			absent := query(path+"/absent", atZero)
			got := r.proxied.get(t, f, absent)
			expectOrigin(t, absent, got, notHeld)
			expectSameAnswer(t, absent, got, r.direct.get(t, f, absent))
		}
	}
}

func TestOtherGetsAreForwardedWithNoReviewAndStartNoStream(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	object := path + "/a"
	r.direct.Create(path, bed.ConfigMap("a", strings.Repeat("large", 40<<10)))
	expectOrigin(t, "with no stream", r.proxied.get(t, plainJSON, query(object, atZero)), singleObject)
	expectEqual(t, "lists and reviews", r.link.Count(relay.Lists("configmaps"))+r.link.Count(relay.Resource("selfsubjectaccessreviews")), 0)

	awaitOrigin(t, shared, func() *bed.Response { return r.proxied.list(t, plainJSON, query(path, atZero)) })
	for request, f := range map[string]format{
		object:                                 plainJSON,
		query(object, "resourceVersion=1"):     plainJSON,
		query(object, atZero, "pretty=true"):   plainJSON,
		query(object, atZero, "limit=1"):       plainJSON,
		query(object, atZero, atZero):          plainJSON,
		query(object+"/status", atZero):        plainJSON,
		query(object, atZero, "timeout=1m"):    table,
		query(object, atZero, "timeout=2m"):    {"yaml", "application/yaml"},
		query(object, atZero, "timeout=never"): plainJSON,
	} {
		got := r.proxied.get(t, f, request)
		expectOrigin(t, request, got, singleObject)
		expectSameAnswer(t, request, got, r.direct.get(t, f, request))
	}

	got := side{Client: r.proxied.With("Accept-Encoding", "gzip")}.list(t, plainJSON, query(object, atZero))
	expectOrigin(t, "a large object", got, shared)
	expectEqual(t, "its encoding", got.Header.Get("Content-Encoding"), "gzip")
	expectSameBytes(t, "its bytes", got.Body, r.direct.Get(object).Body)
}

func TestACachedGetNeedsTheRightToGetThatNameAndOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartTCP(t, cluster.Endpoint)
	proxy, direct := bed.StartProxy(t, link.Endpoint, shareAtOnce, "--max-backoff=200ms"), cluster.Client(bed.Admin)
	namespace := direct.NewNamespace()
	path := configMaps.path(namespace)
	direct.Create(path, bed.ConfigMap("mine", "1"))
	direct.Create(path, bed.ConfigMap("other", "2"))
	getter, lister := cluster.NewUser(), cluster.NewUser()
	oneName := bed.Allow("configmaps", "get")
	oneName.ResourceNames = []string{"mine", ""} // the empty name is allowed, and stands for no other
	direct.Grant(getter, namespace, oneName)
	direct.Grant(lister, namespace, bed.Allow("configmaps", "list", "watch"))
	get := func(user bed.User, name string) *bed.Response {
		return proxy.Client(user).Do(http.MethodGet, query(path+"/"+name, atZero), nil)
	}
	awaitOrigin(t, shared, func() *bed.Response { return proxy.Client(lister).Get(query(path, atZero)) })

	expectOrigin(t, "its own name", get(getter, "mine"), shared)
	for _, c := range []struct {
		user bed.User
		name string
	}{{getter, "other"}, {getter, "absent"}, {lister, "mine"}, {bed.Stranger, "mine"}} {
		got := get(c.user, c.name)
		expectOrigin(t, c.user.Name+" gets "+c.name, got, "forward/not-allowed")
		expectSameAnswer(t, c.user.Name+" gets "+c.name, got, cluster.Client(c.user).Do(http.MethodGet, query(path+"/"+c.name, atZero), nil))
	}

	for name, want := range map[string]string{getter.Name: shared, lister.Name: "forward/not-allowed"} {
		got := proxy.Client(bed.Admin).As(name).Do(http.MethodGet, query(path+"/mine", atZero), nil)
		expectOrigin(t, "acting as "+name, got, want)
	}

	expectOrigin(t, "before the outage", get(getter, "mine"), shared)
	link.Refuse()
	link.Cut()
	old := awaitOrigin(t, "cache/old-data", func() *bed.Response { return get(getter, "mine") })
	expectSameBytes(t, "in an outage", old.Body, direct.Get(path+"/mine").Body)
	bed.Contains(t, old.Header.Get("Warning"), "out of contact")
	expectEqual(t, "another name in an outage", get(getter, "other").Code, http.StatusServiceUnavailable)
	expectEqual(t, "a stranger in an outage", get(bed.Stranger, "mine").Code, http.StatusServiceUnavailable)
}

func TestAStreamOfOneNodesPodsAnswersGetsOfThoseAndOfNoOthers(t *testing.T) {
	t.Parallel()
	r := start(t, "--session-reads=pods")
	pods, node := kind{apiVersion: "v1", name: "Pod", resource: "pods"}, bed.UniqueName("node")
	path := pods.path(r.direct.NewNamespace())
	for name, on := range map[string]string{"here": node, "there": "another"} {
		spec := podBody["spec"].(bed.Map).With(bed.Map{"nodeName": on})
		r.direct.Create(path, pods.object(name, "").With(bed.Map{"spec": spec}))
	}
	r.proxied.Watch(query(pods.path(""), "fieldSelector=spec.nodeName%3D"+node, atZero)).Expect(bed.Added, "here")

	for request, want := range map[string]string{
		query(path+"/here", atZero):  shared,
		path + "/here":               fromSession,
		query(path+"/there", atZero): notHeld,
	} {
		got := awaitOrigin(t, want, func() *bed.Response { return r.proxied.get(t, plainJSON, request) })
		expectSameAnswer(t, request, got, r.direct.get(t, plainJSON, request))
	}
	expectEqual(t, "streams", len(r.report().Streams), 1)
}
