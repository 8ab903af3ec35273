package deploy

import (
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func errorsOf(t *testing.T, proxy *bed.Proxy) string {
	t.Helper()
	return bed.Output(t, bed.Watchproxy(t, "status", "errors", "--admin-listen="+strings.TrimPrefix(proxy.AdminURL, "http://")))
}

func waitForError(t *testing.T, proxy *bed.Proxy, text string) {
	t.Helper()
	bed.WaitFor(t, "an error with "+text, true, func() bool { return strings.Contains(errorsOf(t, proxy), text) })
}

func waitReady(t *testing.T, proxy *bed.Proxy) {
	t.Helper()
	bed.Eventually(t, func() error { return proxy.Admin.Probe("/readyz") })
}

func TestAChangeToTheConfigLeavesTheOldPodsTheirOwn(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	old, namespace := installPod(t, "", nil)
	before := render(t, namespace, "")
	for _, values := range []string{"config: {max-staleness: 1d}", "config: {clusters: {in-cluster: {max-staleness: 1d}}}"} {
		after := render(t, namespace, values)
		for i, m := range after {
			if isSame := string(m.raw) == string(before[i].raw); isSame == (m.Kind == "Deployment") {
				t.Errorf("%s: only the Deployment may change, and must, but %s %s is the same: %v", values, m.Kind, m.Metadata.Name, isSame)
			}
		}
		bed.Contains(t, podTemplate(t, after), "max-staleness: 1d")
	}
	expectSharing(t, old.run(old.Containers[0], cluster.Endpoint, nil).Endpoint, cluster.NewUser(), namespace)
}

func TestANewPodStaysUnreadyOnlyForWhatAnOldOneDoesBetter(t *testing.T) {
	t.Parallel()
	cluster, ca := bed.Shared(t), bed.NewCA(t)
	kubeconfig := bed.KubeconfigBytes(t, bed.KubeContext{Name: "default", Endpoint: cluster.Endpoint, User: bed.Reader})
	all := secrets{
		"right": tlsSecret(ca.Serving(t, "proxy.example.com", "127.0.0.1")), "wrong": tlsSecret(ca.Serving(t, "other.example.com")),
		"prod": {"value": kubeconfig},
	}
	values := func(certificate, clusters, config string) string {
		return "tls: {hosts: [proxy.example.com], secretName: " + certificate + "}\nkubeconfigSecrets: {" + clusters +
			"}\nconfig: {reload-interval: 100ms, " + config + "}"
	}
	good := values("right", "prod: prod", "")
	first, namespace := installPod(t, good, all)
	old := first.run(first.Containers[0], cluster.Endpoint, ca.Cert)
	bed.WaitFor(t, "clusters that are up", 2, func() float64 { return old.Metrics().Sum("watchproxy_cluster_up") })
	start := func(t *testing.T, values, peer string) (*pod, *bed.Proxy) {
		p := another(t, namespace, values, all)
		return p, p.start(p.Containers[0], cluster.Endpoint, ca.Cert, "--peer-metrics-url="+peer+"/metrics")
	}

	for name, c := range map[string]struct{ values, cause string }{
		"wrong names":     {values("wrong", "prod: prod", ""), "other.example.com"},
		"misspelt Secret": {values("right", "prod: prdo", ""), "does not exist"},
		"dead endpoint":   {values("right", "", "endpoint: ['https://"+bed.FreeAddress(t)+"']"), "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			p, worse := start(t, c.values, old.ProbeURL)
			waitForError(t, worse, "stays unready")
			bed.Contains(t, worse.WaitLog("stays unready"), c.cause)
			expectCode(t, worse.Admin, http.MethodGet, "/readyz", http.StatusServiceUnavailable)
			expectCode(t, worse.Admin, http.MethodGet, "/livez", http.StatusOK)
			result := bed.Run(t, worse.Command("doctor", p.localize(p.Containers[0], p.Containers[0].Args[1])))
			if bed.Contains(t, result.Stdout, "FAULT", c.cause); result.Code != 1 {
				t.Errorf("doctor's exit code is %d", result.Code)
			}

			_, asBad := start(t, c.values, worse.ProbeURL)
			waitReady(t, asBad)
			waitForError(t, asBad, c.cause)
			_, alone := start(t, c.values, "http://"+bed.FreeAddress(t))
			waitReady(t, alone)
		})
	}
	for _, harmless := range []string{good, values("right", "", ""), values("right", "prod: prod, late: late", "")} {
		_, proxy := start(t, harmless, old.ProbeURL)
		waitReady(t, proxy)
	}

	p, mended := start(t, values("right", "prod: soon", ""), old.ProbeURL)
	waitForError(t, mended, "stays unready")
	p.mount(render(t, namespace, values("right", "prod: soon", "")), secrets{"right": all["right"], "soon": all["prod"]})
	waitReady(t, mended)
	if got := errorsOf(t, mended); strings.Contains(got, "stays unready") {
		t.Errorf("a ready pod says %s", got)
	}
}

func TestWithASecondClusterTheRootLeadsNowhereAndItsConsumersAreNamed(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	kubeconfig := bed.KubeconfigBytes(t, bed.KubeContext{Name: "default", Endpoint: cluster.Endpoint, User: bed.Reader})
	pod, namespace := installPod(t, "{kubeconfigSecrets: {prod: prod}, config: {reload-interval: 50ms}}", secrets{"prod": {"value": kubeconfig}})
	proxy, path := pod.run(pod.Containers[0], cluster.Endpoint, nil), bed.ConfigMaps(namespace)

	// The first of a run of requests is the one that is named.
	bed.NewClient(t, proxy.Cluster("prod"), bed.Admin).With("User-Agent", "by-name").Get(path)
	proxy.Client(bed.Anonymous).With("User-Agent", "scanner").Do(http.MethodGet, path, nil)
	expectCode(t, proxy.Client(bed.Admin).With("User-Agent", "agent/1.0"), http.MethodDelete, path, http.StatusServiceUnavailable)
	waitForError(t, proxy, `"agent/1.0" ask at "/"`)
	bed.Contains(t, errorsOf(t, proxy), "default-cluster")
	if got := proxy.Metrics().Sum("watchproxy_reload_errors"); got != 1 {
		t.Errorf("the alert's metric is %v", got)
	}
}
