package cli

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// startBusy serves "prod", with three watches of one user on one stream and a dedicated one, and "edge", which is down.
func startBusy(t *testing.T, f fixture, args ...string) (*bed.Proxy, bed.User) {
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("prod", bed.Reader), unreachable(t, "edge")),
		Args:       append([]string{"--all-contexts", "--default-cluster=prod", "--share-at-once"}, args...),
	})
	user := f.reader()
	client := proxy.Client(user)
	for range 3 {
		f.watch(client)
	}
	proxy.Client(bed.Admin).Watch(bed.Collection("v1", "secrets", f.namespace))
	bed.WaitFor(t, "edge is down", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_cluster_state", "cluster=edge", "state=down") })
	return proxy, user
}

// startTroubled serves "test" with a write loop, a filled-in /version, a refused stream of services, and two watches on a live one.
func startTroubled(t *testing.T, f fixture) *bed.Proxy {
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("test", f.reader())),
		Args:       []string{"--server-version=v1.31.0", "--write-loop-object-limit=1", "--share-at-once"},
	})
	client := proxy.Client(bed.Admin)
	f.watch(client)
	f.watch(client)
	client.Watch(bed.Collection("v1", "services", f.namespace))
	client.Get("/version")
	for range 2 {
		client.Patch(f.path+"/first", bed.ConfigMap("first", bed.UniqueName("value")))
	}
	bed.WaitFor(t, "refused streams", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_streams", "state=refused") })
	return proxy
}

func printStatus(t *testing.T, proxy *bed.Proxy, args ...string) string {
	return printReport(t, proxy, "status", args...)
}

// printReport returns what the command prints, without the padding.
func printReport(t *testing.T, proxy *bed.Proxy, command string, args ...string) string {
	out := bed.Output(t, proxy.Command(command, append(args, "--admin-listen", strings.TrimPrefix(proxy.AdminURL, "http://"))...))
	return regexp.MustCompile(` +`).ReplaceAllString(out, " ")
}

func TestStatusShowsLoopsShimsAndARefusalOnce(t *testing.T) {
	f := newFixture(t)
	out := printStatus(t, startTroubled(t, f))
	bed.Contains(t, out, "test degraded", "test services now rbac", "test services v1 "+f.namespace+" json refused",
		"test admin configmaps "+f.namespace+" "+f.namespace+"/first 2 false", "test /version 1 ", "set by --server-version")
	lacks(t, out, "test cluster now")
}

func TestStatusPrintsTablesAndJSON(t *testing.T) {
	f := newFixture(t)
	proxy, user := startBusy(t, f)
	status := func(args ...string) string { return printStatus(t, proxy, args...) }
	bed.Contains(t, status(),
		"prod ready cache 1 4 "+f.URL, "edge down", "refused",
		"prod configmaps v1 "+f.namespace+" json live 1 ",
		"prod "+user.Name+" configmaps "+f.namespace+" cache ",
		"prod admin secrets "+f.namespace+" dedicated ", "Not shared:")

	unhealthy := status("--unhealthy")
	bed.Contains(t, unhealthy, "edge down")
	lacks(t, unhealthy, "prod")

	consumers := status("consumers", "--user", user.Name)
	if !regexp.MustCompile(`^CLUSTER USER .*\nprod .* 3 0\n$`).MatchString(consumers) {
		t.Errorf("want one row of three watches, got\n%s", consumers)
	}

	var report struct {
		Version  string
		Clusters []struct{ Streams, Consumers []struct{ Resource string } }
	}
	out := status("-o", "json", "--cluster=prod", "--resource=secrets")
	bed.Check(t, json.Unmarshal([]byte(out), &report))
	if report.Version == "" || len(report.Clusters) != 1 || len(report.Clusters[0].Streams) != 0 || len(report.Clusters[0].Consumers) != 1 {
		t.Errorf("want prod's one watch of secrets, got\n%s", out)
	}
	lacks(t, string(proxy.Admin.Get("/status").Body), user.Token, bed.Reader.Token)
}

func TestTheProbeAddressHasMetricsAndNamesNoUser(t *testing.T) {
	f := newFixture(t)
	proxy, user := startBusy(t, f, "--probe-listen=127.0.0.1:0")
	probe := bed.NewClient(t, bed.Endpoint{URL: proxy.ProbeURL}, bed.Anonymous)
	bed.Check(t, probe.Probe("/readyz"))
	waitCode(t, probe, "/status", http.StatusNotFound)
	waitCode(t, proxy.Admin, "/debug/pprof/", http.StatusNotFound)

	metrics := bed.Metrics(probe.Get("/metrics").Body)
	for series, want := range map[string]float64{
		"watchproxy_build_info":                              1,
		"watchproxy_cluster_up cluster=prod":                 1,
		"watchproxy_cluster_up cluster=edge":                 0,
		"watchproxy_streams resource=configmaps state=live":  1,
		"watchproxy_stream_objects resource=configmaps":      1,
		"watchproxy_consumers cluster=prod source=cache":     3,
		"watchproxy_consumers cluster=prod source=dedicated": 1,
		"watchproxy_upstream_watches_total kind=shared":      1,
	} {
		if words := strings.Fields(series); metrics.Sum(words[0], words[1:]...) != want {
			t.Errorf("%s is %v, want %v", series, metrics.Sum(words[0], words[1:]...), want)
		}
	}
	expiry := time.Unix(int64(metrics.Sum("watchproxy_certificate_expiry_timestamp_seconds")), 0)
	if days := time.Until(expiry).Hours() / 24; days < 89 || days > 90 {
		t.Errorf("the certificate expires at %v", expiry)
	}
	bed.Contains(t, string(metrics), `watchproxy_stream_last_contact_seconds{cluster="prod",resource="configmaps"}`, "go_goroutines", "process_cpu_seconds_total")
	lacks(t, string(metrics), user.Name, f.namespace)
}

func TestTheAccessLogAndProfilesAreOptIn(t *testing.T) {
	f := newFixture(t)
	user := f.reader()
	quiet, loud := bed.StartProxy(t, f.Endpoint, "--log-cached-reads=false"), bed.StartProxy(t, f.Endpoint, "--access-log", "--profiling")
	bed.Check(t, loud.Admin.Probe("/debug/pprof/heap"))
	for _, proxy := range []*bed.Proxy{quiet, loud} {
		f.watch(proxy.Client(user)).Close()
		proxy.Stop()
	}
	lacks(t, quiet.Log(), user.Name)
	bed.Contains(t, loud.WaitLog(`"user":"`+user.Name), `"cluster":"test"`, `"verb":"watch"`, `"resource":"configmaps"`, `"source":"cache"`, `"reason":"`)
}
