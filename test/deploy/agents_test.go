package deploy

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// servingNames returns the names of the certificate that the chart asks cert-manager for.
func servingNames(t *testing.T, chart manifests) (names []string) {
	t.Helper()
	for _, m := range chart.ofKind("Certificate") {
		names = append(names, decode[struct{ Spec struct{ DNSNames []string } }](t, m.raw).Spec.DNSNames...)
	}
	return names
}

func TestNodeAgentsTrustTheSharedProxyAndShareWatchesOnTheirOwnTokens(t *testing.T) {
	t.Parallel()
	cluster, ca := bed.Shared(t), bed.NewCA(t)
	admin, values := cluster.Client(bed.Admin), string(read(t, root+"/deploy/node-agents/values.yaml"))
	values += "\ntls: {certManager: {enabled: true}}\nkubeconfigSecrets: {second: second}"
	// The names are those of the guide's namespace, which another test has taken on this cluster.
	documented := render(t, "watchproxy", values)
	pair := ca.Serving(t, append(servingNames(t, documented), "127.0.0.1")...)
	proxyPod, _ := installPod(t, values, secrets{
		"watchproxy-tls": tlsSecret(pair),
		"second":         {"value": bed.KubeconfigBytes(t, bed.KubeContext{Name: "default", Endpoint: cluster.Endpoint, User: bed.Reader})},
	})
	proxy := proxyPod.run(proxyPod.Containers[0], cluster.Endpoint, ca.Cert)

	namespace, all := restricted(admin, "node-agent"), kustomize(t, "node-agents")
	bundle := bed.Map{"metadata": bed.Map{"name": "watchproxy-ca"}, "data": bed.Map{"ca.crt": string(ca.Cert) + string(cluster.CA)}}
	all = append(all, manifest{
		APIVersion: "v1", Kind: "ConfigMap", Metadata: bed.Meta{Name: "watchproxy-ca"}, raw: marshal(t, bundle),
	})
	install(t, admin, namespace, all)

	for n := range 2 {
		pod := newPod(t, namespace, all)
		pod.mount(all, nil)
		agent := pod.Containers[0]
		through := bed.Endpoint{URL: proxy.URL, CA: read(t, pod.localize(agent, accountDir+"/ca.crt"))}
		user := bed.User{Token: string(read(t, pod.localize(agent, accountDir+"/token")))}

		port := specOf[struct{ Ports []struct{ Port int } }](t, documented.service(), "Service").Ports[0].Port
		if got := agent.env("KUBERNETES_SERVICE_PORT"); got != strconv.Itoa(port) {
			t.Errorf("the agent goes to port %s, and the Service has %d", got, port)
		}
		byName := through.TLS(t, bed.Anonymous)
		byName.ServerName = agent.env("KUBERNETES_SERVICE_HOST")
		connection, err := tls.Dial("tcp", proxy.Address(), byName)
		bed.Check(t, err)
		connection.Close()

		client, node := bed.NewClient(t, through, user), bed.UniqueName(fmt.Sprint("node-", n))
		bed.Eventually(t, func() error { return client.Probe("/api/v1/nodes?limit=1") })
		pods := expectSource(t, client, "/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D"+node, "cache")
		nodes := expectSource(t, client, "/api/v1/nodes?resourceVersion=0&fieldSelector=metadata.name%3D"+node, "cache")
		expectSource(t, client, "/api/v1/services?resourceVersion=0&fieldSelector=spec.clusterIP%21%3DNone", "cache")
		admin.Create("/api/v1/nodes", bed.Map{"metadata": bed.Map{"name": node}})
		admin.Create(bed.Collection("v1", "pods", admin.NewNamespace()), bed.Map{
			"metadata": bed.Map{"name": "app"},
			"spec":     bed.Map{"nodeName": node, "containers": []bed.Map{{"name": "app", "image": "none"}}},
		})
		nodes.Expect(bed.Added, node)
		pods.Expect(bed.Added, "app")
		expectCode(t, client, http.MethodGet, bed.ConfigMaps(namespace), http.StatusForbidden)
	}
}

func marshal(t *testing.T, object bed.Map) []byte {
	t.Helper()
	raw, err := json.Marshal(object)
	bed.Check(t, err)
	return raw
}
