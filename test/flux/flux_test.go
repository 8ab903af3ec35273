// Package flux_test runs Flux's apply engine through the built proxy.
package flux_test

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/flowcontrol"
	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/shim/imitate"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(bed.RunTests(m))
}

// connect reads the Secret that the proxy prints for a consumer's kubeconfig, as kustomize-controller would.
func connect(t *testing.T, proxy *bed.Proxy, upstream bed.Endpoint, user bed.User) *rest.Config {
	t.Helper()
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: upstream, User: user})
	printed := bed.Output(t, proxy.Command("kubeconfig", "--format=flux", "--server="+proxy.URL, "--kubeconfig="+kubeconfig))
	var secret struct{ StringData map[string]string }
	bed.Check(t, yaml.Unmarshal([]byte(printed), &secret))
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(secret.StringData["value"]))
	bed.Check(t, err)
	config.QPS = -1
	return config
}

func objects(t *testing.T, namespace string, manifests ...bed.Map) (all []*unstructured.Unstructured) {
	t.Helper()
	for _, manifest := range manifests {
		encoded, err := json.Marshal(manifest)
		bed.Check(t, err)
		object := &unstructured.Unstructured{}
		bed.Check(t, object.UnmarshalJSON(encoded))
		object.SetNamespace(namespace)
		all = append(all, object)
	}
	return all
}

func expectActions(t *testing.T, changes *ssa.ChangeSet, err error, want ...ssa.Action) {
	t.Helper()
	bed.Check(t, err)
	if len(changes.Entries) != len(want) {
		t.Fatalf("got %v, want %v", changes, want)
	}
	for i, entry := range changes.Entries {
		if entry.Action != want[i] {
			t.Fatalf("got %v, want %v", changes, want)
		}
	}
}

func TestFluxAppliesDetectsDriftWaitsAndPrunesAsAServiceAccount(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	direct, link := cluster.Client(bed.Admin), imitate.Bare(t, cluster.Endpoint)
	crd, namespace := direct.CreateCRD(bed.CRD{}), direct.NewNamespace()
	controller, tenant := cluster.NewUser(), direct.NewServiceAccount(namespace, "tenant")
	direct.Grant(controller, namespace, bed.Allow("serviceaccounts", "impersonate"))
	direct.Grant(tenant, namespace, bed.Allow("configmaps", "*"), bed.Allow(crd.Plural+"."+crd.Group, "*"))

	config := connect(t, bed.StartProxy(t, link.Endpoint), link.Endpoint, controller)
	config.Impersonate.UserName = tenant.Name
	kube, err := client.New(config, client.Options{})
	bed.Check(t, err)
	manager := ssa.NewResourceManager(kube, polling.NewStatusPoller(kube, kube.RESTMapper(), polling.Options{}), ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"})
	ctx, applying := t.Context(), ssa.DefaultApplyOptions()
	desired := objects(t, namespace, bed.ConfigMap("a", "1"), crd.Object("b", "1"))

	changes, err := manager.ApplyAllStaged(ctx, desired, applying)
	expectActions(t, changes, err, ssa.CreatedAction, ssa.CreatedAction)

	direct.Patch(bed.ConfigMaps(namespace)+"/a", bed.ConfigMap("a", "drifted"))
	drift, _, _, err := manager.Diff(ctx, desired[0], ssa.DefaultDiffOptions())
	if err != nil || drift.Action != ssa.ConfiguredAction {
		t.Fatalf("the diff is %v, with error %v", drift, err)
	}
	changes, err = manager.ApplyAllStaged(ctx, desired, applying)
	expectActions(t, changes, err, ssa.ConfiguredAction, ssa.UnchangedAction)

	reconciling := func(status string) {
		direct.Patch(crd.Path(namespace)+"/b", bed.Map{"status": bed.Map{"conditions": []bed.Map{{"type": "Reconciling", "status": status}}}})
	}
	waiting := ssa.WaitOptions{Interval: 50 * time.Millisecond, Timeout: bed.Patience}
	reconciling("True")
	if manager.Wait(desired, ssa.WaitOptions{Interval: waiting.Interval, Timeout: 500 * time.Millisecond}) == nil {
		t.Error("an object that is reconciling counts as ready")
	}
	reconciling("False")
	bed.Check(t, manager.Wait(desired, waiting))

	_, err = manager.ApplyAll(ctx, objects(t, "default", bed.ConfigMap("outside", "1")), applying)
	if err == nil || !strings.Contains(err.Error(), tenant.Name) {
		t.Errorf("applying outside the tenant's namespace: %v", err)
	}

	changes, err = manager.DeleteAll(ctx, desired[1:], ssa.DefaultDeleteOptions())
	expectActions(t, changes, err, ssa.DeletedAction)
	bed.Check(t, manager.WaitForTermination(desired[1:], waiting))
	if pruned, kept := direct.Do("GET", crd.Path(namespace)+"/b", nil), direct.Do("GET", bed.ConfigMaps(namespace)+"/a", nil); pruned.Code != http.StatusNotFound || kept.Err() != nil {
		t.Errorf("after pruning, the cluster answers %d and %d", pruned.Code, kept.Code)
	}
}

func TestFluxDoesNotThrottleItselfBehindAPrefix(t *testing.T) {
	t.Parallel()
	upstream := bed.Shared(t).Endpoint
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: upstream, User: bed.Reader}, bed.KubeContext{Name: "other", Endpoint: upstream, User: bed.Reader})
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: []string{"--all-contexts"}})
	if enabled, err := flowcontrol.IsEnabled(t.Context(), proxy.Cluster("test").Config(bed.Admin)); !enabled || err != nil {
		t.Errorf("Flux finds flow control: %v, with error %v", enabled, err)
	}
}
