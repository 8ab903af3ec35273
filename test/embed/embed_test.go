// Package proxy_test uses watchproxy as a program in another module does, against the real server.
// Its example_test.go is a link to the Example of package proxy, which gives this package its name.
package proxy_test

import (
	"context"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/proxy"
	"github.com/watchproxy/watchproxy/test/bed"
)

// upstream is started here, and not by bed.Shared, because an Example has no testing.T.
var upstream *bed.Cluster

func TestMain(m *testing.M) {
	code := 0
	failed := bed.Main(func(t bed.T) {
		upstream = bed.StartCluster(t)
		code = m.Run()
	})
	os.Exit(max(code, failed))
}

// apiServer gives the Example its cluster.
func apiServer(context.Context) (config *rest.Config, consumerToken string) {
	return upstream.Config(bed.Reader), bed.Admin.Token
}

// serve has the proxy serve the cluster, and returns where consumers reach it.
func serve(t *testing.T, p *proxy.Proxy) bed.Endpoint {
	t.Helper()
	c, err := cluster.ForConfig("test", upstream.Config(bed.Reader))
	bed.Check(t, err)
	t.Cleanup(c.Close)
	p.SetClusters([]proxy.Member{{Name: "test", Cluster: c}}, "test")
	server := httptest.NewUnstartedServer(p)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return bed.Endpoint{URL: server.URL, CA: ca}
}

// watchFromCache checks a list, a watch and a refusal, and returns the watch.
func watchFromCache(t *testing.T, endpoint bed.Endpoint) *bed.Watch {
	t.Helper()
	direct, through := bed.NewClient(t, upstream.Endpoint, bed.Admin), bed.NewClient(t, endpoint, bed.Admin)
	path := bed.ConfigMaps(direct.NewNamespace())
	watch := through.Watch(path)
	direct.Create(path, bed.ConfigMap("one", "value"))
	watch.Expect(bed.Added, "one")
	if got := through.List(path).Names(); watch.Source() != "cache" || !slices.Equal(got, direct.List(path).Names()) {
		t.Errorf("the watch is from %q (%s), and the list has %q", watch.Source(), watch.Reason(), got)
	}
	refused := bed.NewClient(t, endpoint, upstream.NewUser()).Do("GET", path, nil)
	if refused.Code != 403 {
		t.Errorf("a user with no rights got %d", refused.Code)
	}
	return watch
}

func TestAProxyServesFromItsCacheAndCountsUntilRunEnds(t *testing.T) {
	registry := prometheus.NewRegistry()
	p, err := proxy.New(proxy.Options{Registerer: registry})
	bed.Check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go p.Run(ctx)

	watch := watchFromCache(t, serve(t, p))
	series, err := testutil.GatherAndCount(registry, "watchproxy_upstream_watches_total")
	if err != nil || series != 1 {
		t.Errorf("the registry has %d series of upstream watches: %v", series, err)
	}
	cancel()
	if events, err := watch.Rest(); err != nil || len(events) > 0 {
		t.Errorf("the watch ended with %v, %v", events, err)
	}
}

func TestAProxyServesWithoutRun(t *testing.T) {
	p, err := proxy.New(proxy.DefaultOptions())
	bed.Check(t, err)
	defer p.Close()
	watchFromCache(t, serve(t, p))
	if consumers := p.Report().Clusters[0].Consumers; len(consumers) != 1 || consumers[0].Source != "cache" {
		t.Errorf("the report has %+v", consumers)
	}
}
