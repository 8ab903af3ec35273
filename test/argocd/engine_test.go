package argocd_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"github.com/argoproj/gitops-engine/pkg/diff"
	"github.com/argoproj/gitops-engine/pkg/utils/kube"
	"github.com/argoproj/gitops-engine/pkg/utils/tracing"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
)

const manager = "argocd-controller"

// engine is the part of Argo CD that talks to one cluster.
type engine struct {
	cache.ClusterCache
	t      *testing.T
	config *rest.Config
}

func newEngine(t *testing.T, config *rest.Config) engine {
	e := engine{cache.NewClusterCache(config, cache.SetLogr(logr.Discard()), cache.SetClusterSyncRetryTimeout(0)), t, config}
	t.Cleanup(func() { e.Invalidate() })
	return e
}

// register connects as Argo CD would, given the Secret that the proxy prints for a consumer's kubeconfig.
func register(t *testing.T, proxy *bed.Proxy, upstream bed.Endpoint) engine {
	t.Helper()
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: upstream, User: bed.Admin})
	printed := bed.Output(t, proxy.Command("kubeconfig", "--format=argocd", "--server="+proxy.URL, "--kubeconfig="+kubeconfig))
	var secret struct{ StringData map[string]string }
	bed.Check(t, yaml.Unmarshal([]byte(printed), &secret))
	var config struct {
		BearerToken     string
		TLSClientConfig struct{ CAData []byte }
	}
	bed.Check(t, json.Unmarshal([]byte(secret.StringData["config"]), &config))
	return newEngine(t, bed.Endpoint{URL: secret.StringData["server"], CA: config.TLSClientConfig.CAData}.Config(bed.User{Token: config.BearerToken}))
}

func (e engine) mustFailWith(cause string) {
	e.t.Helper()
	if err := e.EnsureSynced(); err == nil || !strings.Contains(err.Error(), cause) {
		e.t.Fatalf("got %v, want a failure to sync with %q", err, cause)
	}
}

// waitFor waits until the cache has an object at a version or, given "", doesn't have it.
func (e engine) waitFor(object *unstructured.Unstructured, version string) {
	e.t.Helper()
	key := kube.GetResourceKey(object)
	bed.WaitFor(e.t, "the cached version of "+key.String(), version, func() string {
		if found := e.FindResources(key.Namespace)[key]; found != nil {
			return found.ResourceVersion
		}
		return ""
	})
}

func (e engine) apply(object *unstructured.Unstructured, serverSide bool) error {
	kubectl := &kube.KubectlCmd{Log: logr.Discard(), Tracer: tracing.NopTracer{}}
	operations, cleanUp, err := kubectl.ManageResources(e.config, e.GetOpenAPISchema())
	if err != nil {
		return err
	}
	defer cleanUp()
	const force, validate = false, true
	_, err = operations.ApplyResource(e.t.Context(), object.DeepCopy(), cmdutil.DryRunNone, force, validate, serverSide, manager)
	return err
}

// differs runs the diff that Argo CD uses with server-side apply, which needs the kind's schema.
func (e engine) differs(desired *unstructured.Unstructured, live bed.Object) (bool, error) {
	current := &unstructured.Unstructured{}
	if err := current.UnmarshalJSON(live.Raw); err != nil {
		return false, err
	}
	result, err := diff.Diff(desired, current, diff.WithStructuredMergeDiff(true), diff.WithGVKParser(e.GetGVKParser()), diff.WithManager(manager))
	if err != nil {
		return false, fmt.Errorf("diff of %s: %w", desired.GetKind(), err)
	}
	return result.Modified, nil
}

func manifest(t *testing.T, namespace string, fields bed.Map) *unstructured.Unstructured {
	t.Helper()
	encoded, err := json.Marshal(fields)
	bed.Check(t, err)
	object := &unstructured.Unstructured{}
	bed.Check(t, object.UnmarshalJSON(encoded))
	object.SetNamespace(namespace)
	object.SetLabels(nil) // the server drops an empty map, which would show as a difference
	return object
}
