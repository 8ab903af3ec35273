//go:build failover

// Package failover_test restarts, freezes and starves real API servers, with the proxy's default timers.
// It takes minutes, so `make test-failover` runs it and CI does not.
package failover_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

type fault struct{ Kind, Cause string }

type report struct {
	State        string
	LastError    fault
	FailedChecks []string
	Endpoints    []struct {
		URL, State string
		InUse      bool
	}
}

func reportOf(proxy *bed.Proxy) report {
	var status struct{ Clusters []report }
	proxy.Status(&status)
	return status.Clusters[0]
}

func inUse(proxy *bed.Proxy) string {
	for _, endpoint := range reportOf(proxy).Endpoints {
		if endpoint.InUse {
			return endpoint.URL
		}
	}
	return ""
}

// startProxy gives the endpoints in a config file. Nothing listens at the kubeconfig's server.
func startProxy(t *testing.T, ca []byte, urls ...string) *bed.Proxy {
	config := bed.WriteFile(t, "config.yaml", []byte("clusters:\n  test:\n    endpoint: ["+strings.Join(urls, ", ")+"]\n"))
	return bed.StartProxy(t, bed.Endpoint{URL: "https://" + bed.FreeAddress(t), CA: ca}, "--config="+config)
}

func within(t *testing.T, what string, limit time.Duration, done func() bool) {
	t.Helper()
	began := time.Now()
	for !done() {
		if time.Since(began) > limit {
			t.Fatalf("%s took over %s", what, limit)
		}
		bed.Sleep(t.Context(), 20*time.Millisecond)
	}
	t.Logf("%s took %s", what, time.Since(began).Round(10*time.Millisecond))
}

// write creates objects with generated names until stop, so that a write which was sent twice makes two.
func write(t *testing.T, client *bed.Client, paths ...string) (stop func() (sent, failed int)) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	var sent, failed int
	writing.Go(func() {
		for ; bed.Sleep(ctx, 50*time.Millisecond); sent++ {
			object := bed.Map{"metadata": bed.Map{"generateName": fmt.Sprintf("n%d-", sent)}}
			response, err := client.Try(http.MethodPost, paths[sent%len(paths)], object)
			if err == nil {
				err = response.Err()
			}
			if err != nil {
				t.Logf("write %d: %v", sent, err)
				failed++
			}
		}
	})
	stop = func() (int, int) {
		cancel()
		writing.Wait()
		return sent, failed
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestWatchesAndWritesOutlastTheLossOfEachServer(t *testing.T) {
	cluster := bed.StartCluster(t, "--shutdown-delay-duration=5s", "--shutdown-watch-termination-grace-period=2s")
	etcd := relay.StartTCP(t, bed.Endpoint{URL: cluster.EtcdURL()})
	first, second := cluster.APIServer, cluster.AddServer()
	third := cluster.AddServerOn(etcd.URL)
	direct := third.Client(bed.Admin)
	namespace := direct.NewNamespace()
	paths := []string{bed.ConfigMaps(namespace), bed.Collection("v1", "secrets", namespace)}

	// A server that has started since this collection's last change refuses to resume its watch.
	quiet := bed.Collection("v1", "serviceaccounts", namespace)
	direct.Create(quiet, bed.Map{"metadata": bed.Map{"name": "unchanged"}})

	// run has consumers that never reconnect, on a shared, a dedicated and a quiet watch, and a writer.
	run := func(name string, mayFail int, from, to *bed.APIServer, faults func(*testing.T, *bed.Proxy)) {
		t.Run(name, func(t *testing.T) {
			proxy := startProxy(t, cluster.CA, from.URL, to.URL)
			client, judge := proxy.Client(bed.Admin).For(t), to.Client(bed.Admin).For(t)
			consumers := []*bed.Consumer{client.Consume(paths[0]), client.Consume(paths[1])}
			idle := client.Consume(quiet)
			stop := write(t, client, paths...)
			faults(t, proxy)
			bed.Sleep(t.Context(), time.Second)
			sent, failed := stop()
			t.Logf("%d of %d writes failed", failed, sent)
			if failed > mayFail {
				t.Errorf("at most %d may fail", mayFail)
			}
			for i, consumer := range consumers {
				consumer.WaitConverged(judge)
				names := judge.List(paths[i]).Names()
				for j := range names {
					names[j], _, _ = strings.Cut(names[j], "-")
				}
				if count := len(names); len(slices.Compact(names)) != count {
					t.Errorf("a write to %s was applied twice", paths[i])
				}
				judge.Delete(paths[i])
			}
			judge.Create(quiet, bed.Map{"metadata": bed.Map{"generateName": "after-"}})
			idle.WaitConverged(judge)
			if changes := idle.Stats().Changes; changes != 1 {
				t.Errorf("the quiet watch got %d events for one change", changes)
			}
			if resets := proxy.Metrics().Sum("watchproxy_stream_resets_total"); resets > 0 {
				t.Errorf("%v streams were reset", resets)
			}
		})
	}
	uses := func(proxy *bed.Proxy, s *bed.APIServer) func() bool {
		return func() bool { return inUse(proxy) == s.URL }
	}
	turns := [][2]*bed.APIServer{{first, second}, {second, first}}

	run("a rolling restart", 0, first, second, func(t *testing.T, proxy *bed.Proxy) {
		for _, turn := range turns {
			turn[0].Signal(syscall.SIGTERM)
			within(t, "leaving a server that shuts down", 3*time.Second, uses(proxy, turn[1]))
			turn[0].Wait()
			turn[0].Start()
			if inUse(proxy) != turn[1].URL {
				t.Error("the proxy did not stay with its choice")
			}
		}
	})
	// The one write that is under way is lost with its server.
	run("a crash", 1, first, second, func(t *testing.T, proxy *bed.Proxy) {
		first.Stop()
		within(t, "leaving a dead server", 3*time.Second, uses(proxy, second))
	})
	run("a lost etcd connection", 1, third, second, func(t *testing.T, proxy *bed.Proxy) {
		etcd.Hang()
		defer etcd.Cut()
		defer etcd.Heal()
		// The server itself takes 2 s to give up on etcd, and the proxy may ask twice meanwhile.
		within(t, "leaving a server without etcd", 6*time.Second, uses(proxy, second))
	})
	run("a hang", 1, second, third, func(t *testing.T, proxy *bed.Proxy) {
		second.Signal(syscall.SIGSTOP)
		defer second.Signal(syscall.SIGCONT)
		within(t, "leaving a hung server", 15*time.Second, uses(proxy, third))
	})
}

func TestAnotherClusterIsRefusedAndADeadEtcdIsNamed(t *testing.T) {
	ours, other := bed.StartCluster(t), bed.StartCluster(t) // they accept the same tokens
	for kind, ca := range map[string][]byte{"unknown-ca": ours.CA, "other-cluster": slices.Concat(ours.CA, other.CA)} {
		link := relay.StartTCP(t, ours.Endpoint)
		proxy := startProxy(t, ca, link.URL, other.URL)
		bed.WaitFor(t, "the fault", kind, func() string { return reportOf(proxy).LastError.Kind })
		bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "status", "errors", "--admin-listen="+proxy.AdminURL[len("http://"):])), other.URL)
		link.Refuse()
		bed.WaitFor(t, "the state", "down", func() string { return reportOf(proxy).State })
		if code := proxy.Client(bed.Admin).Do(http.MethodGet, "/api/v1/namespaces/default", nil).Code; code != http.StatusServiceUnavailable {
			t.Errorf("with only the other cluster left, a read got %d", code)
		}
		proxy.Stop()
	}
	other.Stop()

	proxy := bed.StartProxy(t, ours.Endpoint)
	consumer := proxy.Client(bed.Admin).Consume(bed.ConfigMaps("default"))
	bed.WaitFor(t, "the state", "ready", func() string { return reportOf(proxy).State })
	ours.StopEtcd()
	within(t, "noticing a dead etcd", 30*time.Second, func() bool { return slices.Contains(reportOf(proxy).FailedChecks, "etcd") })
	for range 20 {
		got, metrics := reportOf(proxy), proxy.Metrics()
		up, alert := metrics.Sum("watchproxy_cluster_up"), metrics.Sum("watchproxy_cluster_failed_check", "check=etcd")
		if got.State != "degraded" || !strings.Contains(got.LastError.Cause, "etcd") || up != 0 || alert != 1 {
			t.Fatalf("%+v, with up=%v and failed_check=%v", got, up, alert)
		}
		bed.Sleep(t.Context(), time.Second)
	}
	expectAlerts(t, proxy.Metrics(), `alertname="WatchproxyClusterNotReady",check="etcd"`, 1)
	ours.StartEtcd()
	within(t, "healing", 2*time.Minute, func() bool { return reportOf(proxy).State == "ready" })
	proxy.Client(bed.Admin).Create(bed.ConfigMaps("default"), bed.ConfigMap("after", ""))
	consumer.WaitConverged(ours.Client(bed.Admin))
}
