package upstream_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// hub is a namespace of cluster Secrets, and a proxy that may read those and nothing else in their cluster.
type hub struct {
	*bed.Proxy
	cluster *bed.Cluster
	direct  *bed.Client
	account bed.User
	// secrets is the path of those in the namespace.
	namespace, secrets string
}

func startHub(t *testing.T, args ...string) hub {
	t.Helper()
	t.Parallel()
	h := hub{cluster: bed.Shared(t)}
	h.direct = h.cluster.Client(bed.Admin)
	namespace, account := h.direct.NewNamespace(), h.cluster.NewUser()
	h.direct.Grant(account, namespace, bed.Allow("secrets", "list", "watch"))
	h.account, h.namespace, h.secrets = account, namespace, bed.Secrets(namespace)
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: h.cluster.Endpoint, User: account})
	h.Proxy = start(t, kubeconfig, append(args, "--cluster-secrets="+namespace)...)
	return h
}

func (h hub) argoSecret(t *testing.T, name string, user bed.User) bed.Map {
	return bed.ArgoSecret(t, name, h.cluster.URL, bed.ArgoConfig(h.cluster.Endpoint, user))
}

// served waits until a cluster answers, and returns an administrator's client of it.
func (h hub) served(t *testing.T, name string) *bed.Client {
	t.Helper()
	client := bed.NewClient(t, h.Cluster(name), bed.Admin)
	answers(t, client, anObject, http.StatusOK)
	return client
}

func TestSecretsComeChangeAndGoUnderAnOpenWatch(t *testing.T) {
	h := startHub(t)
	h.direct.Create(h.secrets, h.argoSecret(t, "argo", bed.Reader))
	context := bed.KubeContext{Name: "capi", Endpoint: h.cluster.Endpoint, User: bed.Reader}
	h.direct.Create(h.secrets, bed.ClusterAPISecret(t, context))
	witnesses := []*witness{newWitness(t, h.served(t, "argo")), newWitness(t, h.served(t, "capi"))}

	context.User = h.cluster.NewCertificateUser("renewed", "system:masters")
	h.direct.Patch(h.secrets+"/cluster-argo", h.argoSecret(t, "argo", context.User))
	h.direct.Patch(h.secrets+"/capi-kubeconfig", bed.ClusterAPISecret(t, context))
	for _, name := range []string{"argo", "capi"} {
		own := bed.NewClient(t, h.Cluster(name), h.Issue("--cluster-secrets="+h.namespace, "--cluster="+name, "--as-proxy"))
		answers(t, own, anObject, http.StatusOK) // which Reader may not get
	}

	h.direct.Patch(h.secrets+"/cluster-argo", bed.Map{"stringData": bed.Map{"config": "{"}})
	h.direct.Create(h.secrets, bed.ArgoSecret(t, "bad", "nowhere", bed.Map{}))
	answers(t, bed.NewClient(t, h.Cluster("bad"), bed.Admin), anObject, http.StatusServiceUnavailable, "kubeconfig")
	answers(t, h.Admin, "/status", http.StatusOK,
		"cluster-bad", "its server is not a URL")
	answers(t, h.Admin, "/status", http.StatusOK, "cluster-argo can't be used", "last good state")
	for _, w := range witnesses {
		w.isUndisturbed()
	}

	h.direct.Delete(h.secrets + "/cluster-argo")
	answers(t, bed.NewClient(t, h.Cluster("argo"), bed.Admin), anObject, http.StatusServiceUnavailable, "serves no cluster")
	witnesses[1].isUndisturbed()
}

func TestASecretRunsOnlyAnAllowedPlugin(t *testing.T) {
	dir := t.TempDir()
	plugin := func(name string) string {
		path := filepath.Join(dir, name)
		script := fmt.Sprintf("#!/bin/sh\ntouch \"$0.ran\"\necho '{\"kind\":\"ExecCredential\","+
			"\"apiVersion\":\"client.authentication.k8s.io/v1\",\"status\":{\"token\":\"%s\"}}'\n", bed.Reader.Token)
		bed.Check(t, os.WriteFile(path, []byte(script), 0o700))
		return path
	}
	allowed, other := plugin("allowed"), plugin("other")
	h := startHub(t, "--cluster-secret-exec="+allowed)
	for _, command := range []string{allowed, other} {
		h.direct.Create(h.secrets, bed.ArgoSecret(t, filepath.Base(command), h.cluster.URL,
			bed.ArgoConfig(h.cluster.Endpoint, bed.Anonymous).With(bed.Map{
				"execProviderConfig": bed.Map{"command": command, "apiVersion": "client.authentication.k8s.io/v1"},
			})))
	}
	newWitness(t, h.served(t, "allowed"))

	path := bed.ConfigMaps(h.direct.NewNamespace())
	watch := h.served(t, "other").Watch(path)
	h.direct.Create(path, bed.ConfigMap("a", "1"))
	watch.Expect(bed.Added, "a")
	answers(t, h.Admin, "/status", http.StatusOK, "cluster-other", "--cluster-secret-exec does not allow")
	if _, err := os.Stat(other + ".ran"); err == nil || watch.Source() == "cache" {
		t.Errorf("the other plugin ran; the watch is from %s", watch.Source())
	}
}
