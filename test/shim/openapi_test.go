package shim_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
	"github.com/watchproxy/watchproxy/test/shim/imitate"
)

const objectMeta = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"

func definitions(t *testing.T, c *bed.Client) map[string]json.RawMessage {
	t.Helper()
	var doc struct{ Definitions map[string]json.RawMessage }
	c.Must("GET", "/openapi/v2", nil).Decode(t, &doc)
	return doc.Definitions
}

func definitionName(crd bed.CRD) string {
	labels := strings.Split(crd.Group, ".")
	slices.Reverse(labels)
	return strings.Join(append(labels, "v1", crd.Kind), ".")
}

// structure decodes a schema without the keywords that only describe, which differ between releases and between v2 and v3.
func structure(t *testing.T, raw json.RawMessage) (schema map[string]any) {
	t.Helper()
	bed.Check(t, json.Unmarshal(raw, &schema))
	var strip func(map[string]any)
	strip = func(object map[string]any) {
		for key, value := range object {
			if nested, ok := value.(map[string]any); ok {
				strip(nested)
			} else if key == "description" || key == "enum" {
				delete(object, key)
			}
		}
	}
	strip(schema)
	return schema
}

// publishedGadget creates a CRD and returns the API server's own definitions, once they have it.
func publishedGadget(t *testing.T, direct *bed.Client) (crd bed.CRD, want map[string]json.RawMessage) {
	t.Helper()
	crd = direct.CreateCRD(imitate.Gadget())
	bed.Eventually(t, func() error {
		if want = definitions(t, direct); want[definitionName(crd)] == nil {
			return fmt.Errorf("%s is not published", crd.Kind)
		}
		return nil
	})
	return crd, want
}

func TestFilledInSchemasAreTheAPIServers(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{imitate.Without("/openapi")})
	crd, want := publishedGadget(t, r.direct)
	compare := func(from string, names ...string) {
		got := definitions(t, r.proxied)
		for _, name := range names {
			if got[name] == nil || !reflect.DeepEqual(structure(t, got[name]), structure(t, want[name])) {
				t.Errorf("%s, built from %s:\n got %v\nwant %v", name, from, structure(t, got[name]), structure(t, want[name]))
			}
		}
	}
	compare("the CRD", definitionName(crd), "io.k8s.apimachinery.pkg.apis.meta.v1.OwnerReference")

	r.link.Use(imitate.Without("/openapi/v2"))
	names := []string{definitionName(crd), objectMeta, "io.k8s.apimachinery.pkg.api.resource.Quantity", "io.k8s.apimachinery.pkg.util.intstr.IntOrString"}
	for name := range want {
		if strings.HasPrefix(name, "io.k8s.api.core.") || strings.HasPrefix(name, "io.k8s.api.apps.") {
			names = append(names, name)
		}
	}
	compare("the cluster's v3", names...)
}

func TestSchemasGoOnlyToThoseWhoMayListCRDs(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{imitate.Without("/openapi")})
	crd := r.direct.CreateCRD(imitate.Gadget())
	user := r.proxy.Client(r.cluster.NewUser())
	for _, path := range []string{"/openapi/v2", "/openapi/v3/apis/" + crd.APIVersion()} {
		expectText(t, string(r.proxied.Must("GET", path, nil).Body), "What the gadget holds.")
		bed.Eventually(t, func() error {
			limited := user.Do("GET", path, nil)
			if text := string(limited.Body); strings.Contains(text, "What the gadget holds.") {
				t.Fatalf("%s shows a schema to a user who may not list CRDs", path)
			} else if !strings.Contains(text, definitionName(crd)) {
				return fmt.Errorf("%s (%d) lacks the kind", path, limited.Code)
			}
			return nil
		})
	}
}

func TestKubectlAppliesValidatesAndExplainsWithoutOpenAPI(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{imitate.Without("/version", "/openapi")})
	crd, namespace := r.direct.CreateCRD(imitate.Gadget()), r.direct.NewNamespace()
	apply := func(kubectl bed.Kubectl, object bed.Map) bed.Result {
		manifest, err := json.Marshal(object)
		bed.Check(t, err)
		return kubectl.Run("apply", "--namespace="+namespace, "--filename="+bed.WriteFile(t, "object.json", manifest))
	}
	if result := apply(bed.NewKubectl(t, r.link.Endpoint, bed.Admin), crd.Object("a", "1")); result.Code == 0 {
		t.Fatal("kubectl needs no shim")
	}

	kubectl := bed.NewKubectl(t, r.proxy.Cluster("test"), bed.Admin)
	expectText(t, apply(kubectl, crd.Object("a", "1")).Stdout, "created")
	expectText(t, apply(kubectl, crd.Object("a", "1").With(bed.Map{"spec": bed.Map{"valeu": "2"}})).Stderr, `unknown field "spec.valeu"`)
	expectText(t, kubectl.Output("explain", crd.Plural+".spec.value"), "What the gadget holds.")
	expectText(t, kubectl.Output("explain", crd.Plural+".metadata.ownerReferences"), "blockOwnerDeletion")

	// A built-in kind must still get a strategic merge, which keeps what somebody else has added to a list.
	account := func(secret string) bed.Map {
		return bed.Map{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": bed.Map{"name": "a"}, "secrets": []bed.Map{{"name": secret}}}
	}
	path := bed.Collection("v1", "serviceaccounts", namespace) + "/a"
	expectText(t, apply(kubectl, account("old")).Stdout, "created")
	r.direct.Patch(path, bed.Map{"secrets": []bed.Map{{"name": "old"}, {"name": "foreign"}}})
	if result := apply(kubectl, account("new")); result.Code != 0 || result.Stderr != "" {
		t.Fatalf("kubectl apply: %+v", result)
	}
	expectText(t, string(r.direct.Object(path).Raw), `{"name":"new"}`, `{"name":"foreign"}`)
}

func TestHelmInstallsUpgradesAndUninstallsOnABareAPI(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	direct, link := cluster.Client(bed.Admin), imitate.Bare(t, cluster.Endpoint)
	proxy := bed.StartProxy(t, link.Endpoint)
	crd, namespace := direct.CreateCRD(imitate.Gadget()), direct.NewNamespace()

	const chart = "./testdata/chart"
	helm := func(server bed.Endpoint, args ...string) *exec.Cmd {
		kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: server, User: bed.Admin})
		cmd := exec.Command(bed.Tool(t, assets.Helm), append(args, "--namespace="+namespace, "--kubeconfig="+kubeconfig)...)
		cmd.Env = []string{"HOME=" + t.TempDir()}
		return cmd
	}
	values := "--set=apiVersion=" + crd.APIVersion() + ",kind=" + crd.Kind + ",value="
	if result := bed.Run(t, helm(link.Endpoint, "install", "demo", chart, values+"first")); result.Code == 0 {
		t.Fatal("helm needs no shim")
	}

	paths := []string{bed.ConfigMaps(namespace) + "/demo", crd.Path(namespace) + "/demo", bed.Collection("apps/v1", "deployments", namespace) + "/demo"}
	for _, step := range []string{"install", "upgrade"} {
		bed.Output(t, helm(proxy.Cluster("test"), step, "demo", chart, values+"after-"+step))
		for _, path := range paths {
			expectText(t, string(direct.Object(path).Raw), "after-"+step)
		}
	}
	bed.Output(t, helm(proxy.Cluster("test"), "uninstall", "demo"))
	for _, path := range paths {
		expect(t, path+" after uninstall", direct.Do("GET", path, nil), http.StatusNotFound, "")
	}
}
