package upstream_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// slowReload leaves only a Secret's own event to have an edit applied.
const slowReload = "--reload-interval=1h"

// move runs attach or detach as an administrator, and returns its table.
func (h hub) move(t *testing.T, args ...string) string {
	t.Helper()
	admin := bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: h.cluster.Endpoint, User: bed.Admin})
	return bed.Output(t, bed.Watchproxy(t, append(args, "--kubeconfig="+admin, "--namespace="+h.namespace)...))
}

func (h hub) data(t *testing.T, secret string) map[string][]byte {
	var s struct{ Data map[string][]byte }
	h.direct.Object(h.secrets+"/"+secret).Decode(t, &s)
	return s.Data
}

// way is how a controller would reach a cluster.
type way struct {
	bed.Endpoint
	user     bed.User
	insecure bool
}

// argoWay reads a Secret as Argo CD does. httpsProxy is its HTTPS_PROXY.
func (h hub) argoWay(t *testing.T, name, httpsProxy string) way {
	t.Helper()
	data := h.data(t, "cluster-"+name)
	config := struct {
		BearerToken, ProxyURL string
		TLSClientConfig       struct {
			Insecure                  bool
			ServerName                string
			CAData, CertData, KeyData []byte
		}
	}{ProxyURL: httpsProxy}
	bed.Check(t, json.Unmarshal(data["config"], &config))
	tls := config.TLSClientConfig
	return way{
		bed.Endpoint{URL: string(data["server"]), CA: tls.CAData, ProxyURL: config.ProxyURL, ServerName: tls.ServerName},
		bed.User{Token: config.BearerToken, KeyPair: bed.KeyPair{Cert: tls.CertData, Key: tls.KeyData}}, tls.Insecure,
	}
}

func (w way) client(t *testing.T) *bed.Client { return bed.NewClient(t, w.Endpoint, w.user) }

// isServed makes one request on a new connection, which must succeed, and reports whether the proxy answered.
func (w way) isServed(t *testing.T) bool {
	t.Helper()
	transport := w.Transport(t, w.user, bed.HTTP2)
	defer transport.CloseIdleConnections()
	transport.TLSClientConfig.InsecureSkipVerify = w.insecure
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL+"/version", nil)
	if w.user.Token != "" {
		request.Header.Set("Authorization", "Bearer "+w.user.Token)
	}
	response, err := transport.RoundTrip(request)
	bed.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %s", w.URL, response.Status)
	}
	return response.Header.Get("X-Watchproxy-Source") != ""
}

func (w way) expectServed(t *testing.T, want bool, when string) {
	t.Helper()
	if got := w.isServed(t); got != want {
		t.Fatalf("%s: served is %t, want %t", when, got, want)
	}
}

// expectPassed waits until the status and the metric give this reason for a cluster, or none for "".
func (h hub) expectPassed(t *testing.T, name, reason string) {
	t.Helper()
	bed.Eventually(t, func() error {
		var report struct {
			Clusters []struct {
				Name          string
				PassedThrough struct{ Reason, Detail string }
			}
		}
		h.Status(&report)
		series := h.Metrics().Sum("watchproxy_cluster_passed_through", "cluster="+name, "reason="+reason)
		for _, c := range report.Clusters {
			if c.Name == name && c.PassedThrough.Reason == reason && (series == 1) == (reason != "") {
				return nil
			}
		}
		return fmt.Errorf("%s: want %q, got %+v and the metric %v", name, reason, report, series)
	})
}

// newCluster returns one more address of the shared cluster.
func (h hub) newCluster(t *testing.T) bed.Endpoint {
	return relay.StartTCP(t, h.cluster.Endpoint).Endpoint
}

func argoSecret(t *testing.T, name string, at bed.Endpoint, user bed.User) bed.Map {
	return bed.ArgoSecret(t, name, at.URL, bed.ArgoConfig(at, user))
}

// eachForm runs a test with a sidecar, and with a shared proxy. attach has the arguments for that.
func eachForm(t *testing.T, test func(t *testing.T, h hub, attach []string, httpsProxy string)) {
	t.Parallel()
	t.Run("sidecar", func(t *testing.T) {
		h := startHub(t, connectListen, slowReload)
		test(t, h, []string{"argocd", "attach"}, h.ConnectURL)
	})
	t.Run("shared", func(t *testing.T) {
		h := startHub(t, connectListen, slowReload)
		test(t, h, []string{"argocd", "attach", "--proxy-url=" + h.ConnectURL}, "")
	})
}
