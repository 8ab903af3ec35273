package bed_test

import (
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestProxyKeepsItsAddressAndKeysThroughARestart(t *testing.T) {
	proxy := bed.StartProxy(t, bed.Shared(t).Endpoint)
	client, pid := proxy.Client(proxy.Issue("--as-proxy")), proxy.Pid()
	proxy.Restart()
	client.List(bed.ConfigMaps(""))

	var status struct{ Clusters []struct{ Name string } }
	proxy.Status(&status)
	if proxy.Pid() == pid || len(status.Clusters) != 1 || status.Clusters[0].Name != "test" {
		t.Errorf("process %d, then %d, which serves %+v", pid, proxy.Pid(), status)
	}
	bed.WaitFor(t, "lists", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_requests_total", "verb=list") })
}
