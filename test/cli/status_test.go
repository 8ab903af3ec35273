package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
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
	proxy := startTroubled(t, f)
	out := printStatus(t, proxy, "all")
	bed.Contains(t, out, "test degraded", "test services now rbac", "test services v1 "+f.namespace+" json refused",
		"test admin configmaps "+f.namespace+" "+f.namespace+"/first 2 false", "test /version 1 ", "set by --server-version")
	lacks(t, out, "test cluster now")
	bed.Contains(t, printSummary(t, proxy), "! Health cluster test is degraded; admin writes configmaps in a loop in test",
		"Advice cluster", "list services", "Bind the user to a Role")
}

// printSummary returns the summary on one line, once it has checked that it fits a terminal.
func printSummary(t *testing.T, proxy *bed.Proxy) string {
	return fitted(t, bed.Output(t, proxy.Command("status", "--admin-listen", strings.TrimPrefix(proxy.AdminURL, "http://"))))
}

func fitted(t *testing.T, out string) string {
	t.Helper()
	if strings.Count(out, "\n") > 20 || regexp.MustCompile(`.{81}`).MatchString(out) {
		t.Errorf("this does not fit a terminal:\n%s", out)
	}
	return strings.Join(strings.Fields(out), " ")
}

func TestTheSummarySaysWhatIsSparedAndItsAdviceHelps(t *testing.T) {
	f := newFixture(t)
	const reads, clusterDelay = 12, 100 * time.Millisecond
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	link.Use(slowed(relay.Path(f.path+"/first"), clusterDelay))
	summarize := func(args ...string) (*bed.Proxy, string) {
		proxy := bed.StartProxyWith(t, bed.ProxyOptions{
			Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, User: bed.Reader}),
			Args:       args, Env: []string{"GOMEMLIMIT=400MiB"},
		})
		client := proxy.Client(bed.Admin)
		for range reads {
			f.watch(client)
			client.Get(f.path + "/first")
		}
		return proxy, printSummary(t, proxy)
	}

	proxy, out := summarize()
	bed.Contains(t, out, "Health all is well: 1 cluster ready", "Watches 12 open, ", "Requests 24 since the start, ",
		"MiB of 400MiB; the cache has ", "12 reads of configmaps", "--session-reads configmaps")
	// The cluster's own time is in the consumer's latency, and is not put down to the proxy.
	added := regexp.MustCompile(`Delay adds (\S+) `).FindStringSubmatch(out)
	if added == nil || parseDuration(t, added[1]) >= clusterDelay {
		t.Errorf("want a delay below the cluster's %v in %s", clusterDelay, out)
	}
	bed.Eventually(t, func() error {
		open := link.Count(relay.Watches("").And(func(r relay.Request) bool { return r.Open }))
		want := fmt.Sprintf("12 open, %d at the cluster: %d spared ", open, reads-open)
		sent := fmt.Sprintf("24 since the start, %d to the cluster: ", link.Count(relay.Any))
		if out := printSummary(t, proxy); !strings.Contains(out, want) || !strings.Contains(out, sent) {
			return fmt.Errorf("want %q and %q in %s", want, sent, out)
		}
		return nil
	})

	_, out = summarize("--session-reads=configmaps")
	lacks(t, out, "--session-reads")
}

func parseDuration(t *testing.T, text string) time.Duration {
	t.Helper()
	d, err := time.ParseDuration(text)
	bed.Check(t, err)
	return d
}

func TestStatusPrintsTablesAndJSON(t *testing.T) {
	f := newFixture(t)
	proxy, user := startBusy(t, f)
	status := func(args ...string) string { return printStatus(t, proxy, args...) }
	bed.Contains(t, status("all"), "Health cluster edge is down",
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
	bed.Contains(t, string(metrics), `watchproxy_stream_last_contact_seconds{cluster="prod",resource="configmaps",upstream="prod"}`, "go_goroutines", "process_cpu_seconds_total")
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

// slowed has the cluster take so much longer over the matching requests.
func slowed(match relay.Match, delay time.Duration) relay.Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if match(relay.Describe(r)) {
				time.Sleep(delay)
			}
			next.ServeHTTP(w, r)
		})
	}
}
