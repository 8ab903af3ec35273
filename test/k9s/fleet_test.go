//go:build k9s

package k9s_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// startFleet serves one cluster as east and as west, so that every name repeats. A pod's log names its cluster.
func startFleet(t *testing.T) (fleet bed.Endpoint, user bed.User, namespace string) {
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace = admin.NewNamespace()
	pods := bed.Collection("v1", "pods", namespace)
	admin.Create(pods, pod("web-0"))
	admin.Patch(pods+"/web-0/status", bed.Map{"status": bed.Map{"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": []bed.Map{
		{"name": "main", "ready": true, "containerID": "stub://1", "state": bed.Map{"running": bed.Map{}}},
	}}})
	var contexts []bed.KubeContext
	for _, name := range []string{"east", "west"} {
		link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
		link.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != pods+"/web-0/log" {
					next.ServeHTTP(w, r)
					return
				}
				fmt.Fprintln(w, time.Now().UTC().Format(time.RFC3339Nano), "hello from", name)
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			})
		})
		contexts = append(contexts, bed.KubeContext{Name: name, Endpoint: link.Endpoint, User: bed.Admin})
	}
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: bed.Kubeconfig(t, contexts...), Args: []string{"--all-contexts"}})
	return proxy.Cluster("*"), proxy.Issue("--all-contexts", "--fleet", "--as-proxy"), namespace
}

func TestK9sShowsBothPodsOfOneNameAndTheLogOfEach(t *testing.T) {
	fleet, user, namespace := startFleet(t)
	k9s := startK9s(t, fleet, user, "--all-namespaces", "--command=pods")
	k9s.shows(namespace+"@east web-0", namespace+"@west web-0")
	for _, cluster := range []string{"east", "west"} {
		k9s.command("pods " + namespace + "@" + cluster)
		k9s.shows("(" + namespace + "@" + cluster + ")[1]")
		bed.Output(t, k9s.tmux("-N", "send-keys", "l"))
		k9s.shows("hello from " + cluster)
	}
}

func TestSternFollowsBothPodsOfOneName(t *testing.T) {
	fleet, user, namespace := startFleet(t)
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: fleet, User: user})
	stern := bed.Start(t, exec.Command(bed.Tool(t, assets.Stern), "--kubeconfig", kubeconfig, "--config", os.DevNull, "-A", "web-0"))
	for _, cluster := range []string{"east", "west"} {
		stern.WaitLog(namespace + "@" + cluster + " web-0 main hello from " + cluster)
	}
}

func TestPrometheusDiscoversBothPodsOfOneName(t *testing.T) {
	fleet, user, namespace := startFleet(t)
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: fleet, User: user})
	// It drops every target, so that it scrapes nothing.
	config := bed.WriteFile(t, "prometheus.yaml", fmt.Appendf(nil, `scrape_configs: [{job_name: pods,
  kubernetes_sd_configs: [{role: pod, kubeconfig_file: %q, namespaces: {names: [%s]}}],
  relabel_configs: [{action: drop, source_labels: [job], regex: pods}]}]`, kubeconfig, namespace))
	address := bed.FreeAddress(t)
	prometheus := bed.Start(t, exec.Command(bed.Tool(t, assets.Prometheus),
		"--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", address))
	prometheus.WaitLog("ready to receive")
	client := bed.NewClient(t, bed.Endpoint{URL: "http://" + address}, bed.Anonymous)
	bed.WaitFor(t, "the targets", fmt.Sprintf("[%s@east east %[1]s@west west]", namespace), func() string {
		var targets struct {
			Data struct {
				DroppedTargets []struct{ DiscoveredLabels map[string]string }
			}
		}
		client.Get("/api/v1/targets").Decode(t, &targets)
		var found []string
		for _, target := range targets.Data.DroppedTargets {
			labels := target.DiscoveredLabels
			found = append(found, labels["__meta_kubernetes_namespace"]+" "+labels["__meta_kubernetes_pod_annotation_watchproxy_io_cluster"])
		}
		slices.Sort(found)
		return fmt.Sprint(found)
	})
}
