package argocd_test

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestArgoCDsClusterCacheCostsNoMoreAtItsStartAndLessAtTheNext(t *testing.T) {
	t.Parallel()
	cluster := bed.StartCluster(t)
	admin, argo := cluster.Client(bed.Admin), cluster.NewUser()
	admin.Grant(argo, "", bed.Allow("*.*", "*"))
	path := bed.ConfigMaps(admin.NewNamespace())
	for i := range 1000 {
		value := make([]byte, 1<<10)
		_, _ = rand.Read(value)
		admin.Create(path, bed.ConfigMap(fmt.Sprint("object-", i), hex.EncodeToString(value)))
	}

	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	// start returns what the cluster was asked until Argo CD had its watches.
	start := func(server bed.Endpoint) (requests int, bytes int64) {
		began := time.Now()
		isNew := func(r relay.Request) bool { return r.Time.After(began) }
		var watches atomic.Int64
		config := server.Config(argo)
		config.QPS = -1
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingWatches{next, &watches} })
		e := newEngine(t, config)
		defer e.Invalidate()
		bed.Check(t, e.EnsureSynced())
		bed.WaitFor(t, "watches", int64(e.GetClusterInfo().APIsCount), watches.Load)
		return link.Count(isNew), link.Bytes(isNew)
	}
	direct, directBytes := start(link.Endpoint)
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, User: argo})
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig})
	cold, _ := start(proxy.Endpoint)
	bed.Sleep(t.Context(), 11*time.Second) // which outlasts what a new read may rest on
	admin.NewNamespace()
	warm, warmBytes := start(proxy.Endpoint)

	t.Logf("directly %d requests and %d KiB; on a fresh proxy %d; on a warm one %d and %d KiB", direct, directBytes>>10, cold, warm, warmBytes>>10)
	if cold > direct*11/10+12 || warm > direct*7/10 || warmBytes > directBytes/5 {
		t.Error("the proxy costs too much")
	}
}

type countingWatches struct {
	next    http.RoundTripper
	watches *atomic.Int64
}

func (c countingWatches) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusOK && r.URL.Query().Has("watch") {
		c.watches.Add(1)
	}
	return response, err
}
