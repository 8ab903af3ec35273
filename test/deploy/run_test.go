package deploy

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// installPod installs the chart, and returns a pod whose RBAC is in force.
func installPod(t *testing.T, values string, secrets secrets) (p *pod, namespace string) {
	t.Helper()
	admin := bed.Shared(t).Client(bed.Admin)
	namespace = restricted(admin, bed.UniqueName("chart"))
	all := render(t, namespace, values)
	install(t, admin, namespace, all)
	p = newPod(t, namespace, all)
	p.mount(all, secrets)
	// The API server learns of roles and bindings in order, so these come into force after the chart's.
	admin.Grant(p.account, "", bed.Allow("nothing.example.com", "list"))
	return p, namespace
}

func expectCode(t *testing.T, client *bed.Client, method, path string, want int) {
	t.Helper()
	if answer := client.Do(method, path, nil); answer.Code != want {
		t.Errorf("%s %s: got %d, want %d: %s", method, path, answer.Code, want, answer.Body)
	}
}

func TestTheDefaultChartSharesWatchesWithAnAccountThatOnlyListsAndWatches(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	pod, namespace := installPod(t, "config: {share-at-once: true}", nil) // so that one user stands for a crowd
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	proxy := pod.run(pod.Containers[0], link.Endpoint, nil)

	expectSharing(t, proxy.Endpoint, cluster.NewUser(), namespace)
	own := relay.Token(pod.account.Token)
	for _, resource := range []string{"configmaps", "roles", "rolebindings", "clusterroles", "clusterrolebindings"} {
		bed.WaitFor(t, "upstream watches of "+resource, 1, func() int { return link.OpenWatches(resource) })
	}
	for _, request := range link.Requests(own) {
		if request.Code == http.StatusForbidden {
			t.Errorf("the ServiceAccount was refused %s", request.URI)
		}
	}
	expectSource(t, proxy.Client(bed.Admin), bed.Collection("v1", "secrets", namespace), "dedicated")

	account := cluster.Client(pod.account)
	account.Get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
	account.Get("/apis/apiregistration.k8s.io/v1/apiservices")
	expectCode(t, account, http.MethodGet, bed.Collection("v1", "secrets", namespace), http.StatusForbidden)
	expectCode(t, account, http.MethodGet, bed.ConfigMaps(namespace)+"/watchproxy", http.StatusForbidden)
	expectCode(t, account, http.MethodDelete, bed.ConfigMaps(namespace), http.StatusForbidden)

	expectCode(t, proxy.Client(proxy.Issue("--as-proxy")), http.MethodGet, bed.ConfigMaps(namespace), http.StatusUnauthorized)
	if share := proxy.Metrics().Sum("watchproxy_cache_limit_bytes") / (1 << 30); share < 0.31 || share > 0.33 {
		t.Errorf("the cache may take %.2f of the memory limit, want 40%% of 80%%", share)
	}
	byName := proxy.TLS(t, bed.Anonymous)
	byName.ServerName = "watchproxy." + namespace + ".svc"
	connection, err := tls.Dial("tcp", proxy.Address(), byName)
	bed.Check(t, err)
	connection.Close()
}

func TestNarrowedRBACSharesWhatItCoversAndStillServesTheRest(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	covered := cluster.Client(bed.Admin).NewNamespace()
	pod, other := installPod(t, fmt.Sprintf(`
rbac: {namespaces: [%s], introspection: false, rules: [{apiGroups: [""], resources: [configmaps]}]}
config: {not-found-timeout: 200ms, share-at-once: true}`, covered), nil)
	bed.Eventually(t, func() error { return cluster.Client(pod.account).Probe(bed.ConfigMaps(covered)) })
	proxy := pod.run(pod.Containers[0], cluster.Endpoint, nil)

	expectSharing(t, proxy.Endpoint, cluster.NewUser(), covered)
	expectSource(t, proxy.Client(bed.Admin), bed.ConfigMaps(other), "dedicated").Expect(bed.Added, "watchproxy")
	expectSource(t, proxy.Client(bed.Admin), bed.Collection("v1", "pods", covered), "dedicated")
	expectCode(t, cluster.Client(pod.account), http.MethodGet, "/apis/rbac.authorization.k8s.io/v1/clusterroles", http.StatusForbidden)
}

func TestTheChartsReplicasShareClustersTokensAndRevocations(t *testing.T) {
	t.Parallel()
	cluster, ca := bed.Shared(t), bed.NewCA(t)
	alice, oldKey, newKey := cluster.NewUser(), strings.Repeat("1", 32), strings.Repeat("2", 32)
	values := func(denied string) string {
		return fmt.Sprintf(`
replicas: 2
tls: {secretName: tls}
kubeconfigSecrets: {prod: prod-kubeconfig}
config: {reload-interval: 50ms, max-watches: 1000000, clusters: {prod: {server-version: v1.2.3}}}
issuedTokens: {enabled: true, secretName: keys, denyList: [%s], impersonate: {users: [%s]}}`, denied, alice.Name)
	}
	secrets := secrets{
		"tls":             tlsSecret(ca.Serving(t)),
		"keys":            {"keys": []byte(oldKey)},
		"prod-kubeconfig": {"value": bed.KubeconfigBytes(t, bed.KubeContext{Name: "default", Endpoint: cluster.Endpoint, User: bed.Reader})},
	}
	pod, namespace := installPod(t, values(""), secrets)
	container, path := pod.Containers[0], bed.ConfigMaps(namespace)
	replicas := []*bed.Proxy{pod.run(container, cluster.Endpoint, ca.Cert), pod.run(container, cluster.Endpoint, ca.Cert)}
	issue := func(user string) (token bed.User, id string) {
		result := bed.Run(t, replicas[0].Command("kubeconfig", pod.localize(container, container.Args[1]), "--as="+user))
		found := regexp.MustCompile(`(?s)Issued token (\w+) for cluster "in-cluster".*?(wpx_[\w.-]+)`).FindStringSubmatch(result.Stderr + result.Stdout)
		if found == nil {
			t.Fatalf("no token was issued: %s", result.Stderr)
		}
		return bed.User{Name: user, Token: found[2]}, found[1]
	}
	expectOnBoth := func(what string, user bed.User, want int) {
		t.Helper()
		for _, replica := range replicas {
			client := bed.NewClient(t, replica.Cluster("in-cluster"), user)
			bed.WaitFor(t, what, want, func() int { return client.Do(http.MethodGet, path, nil).Code })
		}
	}

	first, _ := issue(alice.Name)
	for _, replica := range replicas {
		expectSharing(t, replica.Cluster("in-cluster"), first, namespace)
	}
	unnamed := cluster.NewUser()
	expectSharing(t, replicas[1].Cluster("prod"), unnamed, namespace)
	if version := bed.NewClient(t, replicas[1].Cluster("prod"), bed.Admin).Get("/version").Body; !strings.Contains(string(version), "v1.2.3") {
		t.Errorf("the cluster's own settings are not in force: %s", version)
	}
	unnamed, _ = issue(unnamed.Name)
	expectOnBoth("the answer to a user whom the values don't name", unnamed, http.StatusForbidden)

	all := render(t, namespace, values(""))
	secrets["keys"]["keys"] = []byte(newKey + "\n" + oldKey)
	pod.mount(all, secrets)
	second, id := issue(alice.Name)
	expectOnBoth("the answer to the new key", second, http.StatusOK)
	expectOnBoth("the answer to the old key", first, http.StatusOK)

	revoked := render(t, namespace, values(`"`+id+`"`))
	if podTemplate(t, revoked) != podTemplate(t, all) {
		t.Error("a revocation restarts the pods")
	}
	pod.mount(revoked, secrets)
	expectOnBoth("the answer to a revoked token", second, http.StatusUnauthorized)
	expectOnBoth("the answer to another token", first, http.StatusOK)
}
