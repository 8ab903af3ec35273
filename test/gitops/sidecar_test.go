package gitops

import (
	"path/filepath"
	"strings"

	"github.com/watchproxy/watchproxy/test/bed"
)

// sidecar is the proxy in a controller's pod, with the arguments of the recipes in deploy/.
type sidecar struct {
	*bed.Proxy
	// env is what the recipes give the controller.
	env []string
}

func (h *hub) startSidecar(namespace string, args ...string) *sidecar {
	trust, token := h.t.TempDir(), bed.WriteFile(h.t, "token", []byte(bed.Admin.Token))
	proxy := bed.StartProxyWith(h.t, bed.ProxyOptions{Kubeconfig: h.podKubeconfig(bed.WriteFile(h.t, "ca.crt", h.CA)), Args: append([]string{
		"--cluster-secrets=" + namespace, "--keep-attached", "--connect-listen=" + bed.FreeAddress(h.t), "--connect-others",
		"--write-pod-trust=" + trust, "--write-kubeconfig-token-file=" + token, "--issued-tokens=false",
		"--shutdown-grace-period=2s",
	}, args...)})
	return &sidecar{proxy, []string{
		"HTTPS_PROXY=" + proxy.ConnectURL, "SSL_CERT_DIR=" + filepath.Join(trust, "certs"),
		"KUBECONFIG=" + h.podKubeconfig(filepath.Join(trust, "serviceaccount", "ca.crt")),
	}}
}

// podKubeconfig stands for a pod's in-cluster configuration, whose fixed paths a test can't write to.
func (h *hub) podKubeconfig(caFile string) string {
	return bed.Kubeconfig(h.t, bed.KubeContext{
		Name: "in-cluster", Endpoint: bed.Endpoint{URL: proxiable(h.URL)}, User: bed.Admin,
		ClusterFields: bed.Map{"certificate-authority": caFile, "tls-server-name": "localhost"},
	})
}

// proxiable returns a URL that still leads to loopback, but for which Go heeds HTTPS_PROXY.
func proxiable(url string) string { return strings.Replace(url, "127.0.0.1", "0.0.0.0", 1) }

func (s *sidecar) requests(cluster string) float64 {
	return s.Metrics().Sum("watchproxy_requests_total", "cluster="+cluster)
}
