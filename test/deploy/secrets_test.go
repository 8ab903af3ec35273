package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestTheChartServesTheClusterSecretsOfJustItsNamespaces(t *testing.T) {
	t.Parallel()
	cluster, ca := bed.Shared(t), bed.NewCA(t)
	admin := cluster.Client(bed.Admin)
	argoCD := admin.NewNamespace()
	values := func(clusters string) string {
		return fmt.Sprintf(`
inCluster: false
clusterSecrets: {namespaces: [%s], exec: [argocd-k8s-auth aws], execEnv: [AWS_REGION]}
tls: {secretName: tls}
networkPolicy: {enabled: true, consumers: [{podSelector: {}}]}
config: {reload-interval: 50ms, clusters: {%s}}`, argoCD, clusters)
	}
	pod, namespace := installPod(t, values(""), secrets{"tls": tlsSecret(ca.Serving(t))})
	account := cluster.Client(pod.account)
	bed.Eventually(t, func() error { return account.Probe(bed.Secrets(argoCD)) })
	expectCode(t, account, http.MethodGet, bed.Secrets(namespace), http.StatusForbidden)
	expectCode(t, account, http.MethodGet, bed.ConfigMaps(argoCD), http.StatusForbidden)
	expectCode(t, account, http.MethodDelete, bed.Secrets(argoCD), http.StatusForbidden)
	expectCode(t, account, http.MethodPatch, bed.Secrets(argoCD)+"/any", http.StatusForbidden)
	keeping := render(t, namespace, strings.Replace(values(""), "config: {", "config: {keep-attached: true, ", 1))
	roles := slices.DeleteFunc(keeping.ofKind("Role"), func(m manifest) bool { return m.Metadata.Namespace != argoCD })
	bed.Contains(t, string(roles[0].raw), `"patch"`)
	proxy := pod.run(pod.Containers[0], cluster.Endpoint, ca.Cert, "--connect-listen=127.0.0.1:0")

	all := render(t, namespace, values("prod: {server-version: v1.2.3}"))
	if !pod.AutomountServiceAccountToken {
		t.Error("the pods have no token to read Secrets with")
	}
	bed.Contains(t, string(specOf[struct{ Ports json.RawMessage }](t, all.service(), "Service").Ports), `"port":7446`, `"appProtocol":"tcp"`)
	if got := all.service()[0].Metadata.Annotations["watchproxy.io/cluster-secrets"]; got != argoCD {
		t.Errorf("the Service says that %q is followed", got)
	}
	bed.Contains(t, string(specOf[struct{ Ingress json.RawMessage }](t, all, "NetworkPolicy").Ingress), "connect")

	// The pod's own cluster has the same server under its address.
	url := "https://localhost" + cluster.URL[len("https://127.0.0.1"):]
	admin.Create(bed.Secrets(argoCD), bed.ArgoSecret(t, "prod", url, bed.ArgoConfig(cluster.Endpoint, bed.Reader)))
	bed.Eventually(t, func() error { return bed.NewClient(t, proxy.Tunnel(url), bed.Admin).Probe("/version") })
	expectSharing(t, proxy.Tunnel(url), cluster.NewUser(), namespace)
}

func TestAMissingKubeconfigSecretBlocksNothing(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	pod, namespace := installPod(t, `
kubeconfigSecrets: {late: late-kubeconfig}
config: {clusters: {late: {mode: forward}}}`, nil)
	proxy := pod.run(pod.Containers[0], cluster.Endpoint, nil)
	expectSharing(t, proxy.Cluster("in-cluster"), cluster.NewUser(), namespace)
}
