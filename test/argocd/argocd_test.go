// Package argocd_test runs Argo CD's cluster cache, apply and diff through the built proxy.
package argocd_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/shim/imitate"
)

func TestArgoCDSyncsAClusterWithNoVersionNoOpenAPIAndAForbiddenKind(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	direct, link := cluster.Client(bed.Admin), imitate.Bare(t, cluster.Endpoint)
	newEngine(t, link.Config(bed.Admin)).mustFailWith("failed to get server version")

	proxy := bed.StartProxy(t, link.Endpoint, "--hide-unlistable", "--unlistable-after=1s")
	proxy.WaitLog(`"resource":"/api/v1/` + imitate.Forbidden)
	argo := register(t, proxy, link.Endpoint)
	bed.Check(t, argo.EnsureSynced())

	namespace := direct.NewNamespace()
	manageGadget(t, argo, direct, namespace)
	manage(t, argo, direct, bed.ConfigMaps(namespace), namespace, bed.ConfigMap("a", "1"), bed.ConfigMap("a", "2"))
	if proxy.Metrics().Sum("watchproxy_requests_total", "source=cache") == 0 {
		t.Error("the cache served nothing")
	}
}

func TestArgoCDFailsOnAForbiddenKindThatIsNotHidden(t *testing.T) {
	t.Parallel()
	link := imitate.Bare(t, bed.Shared(t).Endpoint)
	register(t, bed.StartProxy(t, link.Endpoint, "--mode=forward"), link.Endpoint).mustFailWith("PodTemplate")
}

func TestAStandaloneAPIExtensionsServer(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	server := startStandalone(t, cluster)
	direct := bed.NewClient(t, server, bed.Admin)
	proxy := bed.StartProxy(t, server, "--server-version=v1.33.1")
	crd := direct.CreateCRD(imitate.Gadget())

	t.Run("Argo CD fails directly and syncs through the proxy", func(t *testing.T) {
		newEngine(t, server.Config(bed.Admin)).mustFailWith("failed to get api resources")
		argo := register(t, proxy, server)
		bed.Check(t, argo.EnsureSynced())
		if got := argo.GetServerVersion(); got != "1.33" {
			t.Errorf("Argo CD sees version %q", got)
		}
		manageGadget(t, argo, direct.For(t), "default")
	})

	t.Run("kubectl works", func(t *testing.T) {
		kubectl := bed.NewKubectl(t, proxy.Cluster("test"), bed.Admin)
		object, err := manifest(t, "default", crd.Object("a", "1")).MarshalJSON()
		bed.Check(t, err)
		for want, args := range map[string][]string{
			crd.Plural:               {"api-resources"},
			"created":                {"apply", "--filename=" + bed.WriteFile(t, "gadget.json", object)},
			"What the gadget holds.": {"explain", crd.Plural + ".spec.value"},
			"Namespaced":             {"explain", "crd.spec.scope"},
		} {
			if got := kubectl.Output(args...); !strings.Contains(got, want) {
				t.Errorf("kubectl %v printed no %q:\n%s", args, want, got)
			}
		}
	})

	t.Run("a user who may not list CRDs gets their groups, and a bad token gets 401", func(t *testing.T) {
		if got := proxy.Client(cluster.NewUser()).For(t).Must("GET", "/apis", nil); !strings.Contains(string(got.Body), crd.APIVersion()) {
			t.Errorf("/apis is %s", got.Body)
		}
		for _, path := range []string{"/version", "/api", "/api/v1", "/apis", "/openapi/v2"} {
			if got := proxy.Client(bed.Stranger).For(t).Do("GET", path, nil); got.Code != http.StatusUnauthorized {
				t.Errorf("%s answers a bad token %d", path, got.Code)
			}
		}
	})
}

// manageGadget adds a CRD to a cluster that Argo CD has synced, and then manages an object of that kind.
func manageGadget(t *testing.T, argo engine, direct *bed.Client, namespace string) {
	t.Helper()
	crd := direct.CreateCRD(imitate.Gadget())
	kind := schema.GroupVersionKind{Group: crd.Group, Version: "v1", Kind: crd.Kind}
	bed.Eventually(t, func() error {
		if _, err := argo.IsNamespaced(kind.GroupKind()); err != nil {
			// Argo CD looks once for each CRD event, which can be before the API server has published the kind.
			direct.Patch(crd.DefinitionPath(), bed.Map{"metadata": bed.Map{"labels": bed.Map{"nudge": bed.UniqueName("n")}}})
			return err
		}
		if argo.GetOpenAPISchema().LookupResource(kind) == nil {
			return errors.New("the new kind has no schema")
		}
		return nil
	})

	withPorts := func(value string, names ...string) bed.Map {
		var ports []bed.Map
		for _, name := range names {
			ports = append(ports, bed.Map{"name": name, "port": 80})
		}
		return crd.Object("b", "").With(bed.Map{"spec": bed.Map{"value": value, "ports": ports}})
	}

	// Only with the real schema does the diff know that a port added by somebody else is no drift.
	desired := manifest(t, namespace, withPorts("1", "http"))
	bed.Check(t, argo.apply(desired, true))
	live := direct.Patch(crd.Path(namespace)+"/b", withPorts("1", "http", "foreign"))
	if differs, err := argo.differs(desired, live); differs || err != nil {
		t.Errorf("a foreign port: differs is %v, with error %v", differs, err)
	}
	manage(t, argo, direct, crd.Path(namespace), namespace, crd.Object("a", "1"), crd.Object("a", "2"))
}

// manage applies an object named "a" in both ways, and follows it until it is deleted.
func manage(t *testing.T, argo engine, direct *bed.Client, collection, namespace string, fields, drift bed.Map) {
	t.Helper()
	desired, path := manifest(t, namespace, fields), collection+"/a"
	check := func(live bed.Object, wantDiff bool) {
		t.Helper()
		argo.waitFor(desired, live.ResourceVersion)
		if differs, err := argo.differs(desired, live); differs != wantDiff || err != nil {
			t.Fatalf("differs is %v, with error %v, for %s", differs, err, live.Raw)
		}
	}
	bed.Check(t, argo.apply(desired, true))
	check(direct.Object(path), false)
	check(direct.Patch(path, drift), true)

	bed.Check(t, argo.apply(desired, false))
	mended := direct.Object(path)
	if !strings.Contains(string(mended.Raw), `"value":"1"`) {
		t.Errorf("client-side apply left %s", mended.Raw)
	}
	argo.waitFor(desired, mended.ResourceVersion)
	direct.Delete(path)
	argo.waitFor(desired, "")
}
