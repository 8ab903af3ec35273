package upstream_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestARemovedClustersTokenReachesNoOtherAndADefaultIsWarnedOf(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	prod := bed.KubeContext{Name: "prod", Endpoint: link.Endpoint, User: bed.Reader}
	kubeconfig := bed.Kubeconfig(t, prod, bed.KubeContext{Name: "prod/eu", Endpoint: cluster.Endpoint, User: bed.Reader})
	proxy := start(t, kubeconfig, "--all-contexts", "--default-cluster=prod")
	bed.Contains(t, proxy.WaitLog("drops another cluster's path"), "warn", "prod", "--raw")

	user := cluster.NewUser()
	client := proxy.Client(user)
	client.Get("/k8s/clusters/prod/eu/version")
	write(t, kubeconfig, bed.KubeconfigBytes(t, prod))
	proxy.WaitLog("cluster removed")
	for _, path := range []string{"eu/api/v1/pods", "eu", "eu/metrics", "never/served/apis"} {
		answers(t, client, "/k8s/clusters/prod/"+path, http.StatusServiceUnavailable, "serves no cluster", "clusters/prod/")
	}
	if sent, warnings := link.Count(relay.Token(user.Token)), strings.Count(proxy.Log(), "--raw"); sent != 0 || warnings != 1 {
		t.Errorf("prod got the token %d times, and there are %d warnings", sent, warnings)
	}
}

func TestAWebSocketsOriginMayNameTheDefaultPort(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	proxy := bed.StartProxy(t, cluster.Endpoint, `--cors-allowed-origins=dashboard\.test`)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL+"/api/v1/namespaces?watch=1", nil)
	bed.Check(t, err)
	request.Host, request.Header = "proxy.test", http.Header{
		"Authorization": {"Bearer " + bed.Admin.Token}, "Origin": {"https://proxy.test:443"},
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"MDEyMzQ1Njc4OWFiY2RlZg=="},
	}
	response, err := proxy.Transport(t, bed.Admin, bed.HTTP1).RoundTrip(request)
	bed.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Errorf("got %s", response.Status)
	}
}
