package cli

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const notServed = "serves no cluster"

func loggedOnce(t *testing.T, proxy *bed.Proxy, text string) {
	t.Helper()
	if count := strings.Count(proxy.Log(), text); count != 1 {
		t.Errorf("%q was logged %d times", text, count)
	}
}

func TestAGivenCertificateIsReloadedUnderOpenWatches(t *testing.T) {
	f := newFixture(t)
	oldCA, newCA := bed.NewCA(t), bed.NewCA(t)
	old, next := oldCA.Serving(t), newCA.Serving(t, "*.proxy.example")
	certFile, keyFile := bed.WriteFile(t, "crt", old.Cert), bed.WriteFile(t, "key", old.Key)
	written := filepath.Join(t.TempDir(), "kubeconfig")
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("test", bed.Reader)), CA: oldCA.Cert,
		Args: []string{quickReload, "--tls-cert-file", certFile, "--tls-private-key-file", keyFile,
			"--write-kubeconfig", written, "--write-kubeconfig-token-file", bed.WriteFile(t, "token", []byte(bed.Admin.Token))},
	})
	watch := f.watch(proxy.Client(bed.Admin))

	replace(t, certFile, next.Cert)
	proxy.WaitLog("does not match")
	bed.Check(t, proxy.Client(bed.Admin).Probe(f.path))

	replace(t, keyFile, next.Key)
	bed.WaitFor(t, "the written CA", string(next.Cert), func() string { return string(read(t, written+".ca.crt")) })
	bed.WaitFor(t, "the new name", true, func() bool { return strings.Contains(string(read(t, written)), "proxy.example") })
	bed.Contains(t, bed.KubectlWith(t, written).Output("get", "--raw", f.path), "first")
	if proxy.Client(bed.Admin).Probe(f.path) == nil {
		t.Error("the old certificate is still served")
	}
	f.stillDelivers(watch)
	loggedOnce(t, proxy, "does not match")
}

func TestKeysRotateAndADeniedTokensWatchEnds(t *testing.T) {
	f := newFixture(t)
	oldKey, newKey := strings.Repeat("a", 32)+"\n", strings.Repeat("b", 32)+"\n"
	keys, denied := bed.WriteFile(t, "keys", []byte(oldKey)), bed.WriteFile(t, "denied", nil)
	proxy := bed.StartProxy(t, f.Endpoint, quickReload, "--token-signing-key-file", keys, "--token-deny-list-file", denied)
	issue := func() (client *bed.Client, id string) {
		result := bed.Run(t, proxy.Command("kubeconfig", "--as-proxy", "--token-signing-key-file", keys))
		return proxy.Client(bed.User{Token: regexp.MustCompile(`wpx_\S+`).FindString(result.Stdout)}), strings.Fields(result.Stderr)[2]
	}
	old, _ := issue()
	oldWatch := f.watch(old)

	replace(t, keys, []byte(newKey+oldKey))
	kept, _ := issue()
	leaked, leakedID := issue()
	waitCode(t, kept, f.path, http.StatusOK)
	bed.Check(t, old.Probe(f.path))
	keptWatch, leakedWatch := f.watch(kept), f.watch(leaked)

	replace(t, keys, []byte("too short"))
	replace(t, denied, []byte(leakedID+" # leaked\n"))
	_, _ = leakedWatch.Rest()
	waitBody(t, leaked, f.path, "deny list")
	proxy.WaitLog(keys + ", line 1")
	bed.Check(t, old.Probe(f.path))

	replace(t, keys, []byte(newKey))
	_, _ = oldWatch.Rest()
	waitCode(t, old, f.path, http.StatusUnauthorized)
	f.stillDelivers(keptWatch)
}

func TestATokenOfADefaultServeIsRevokedWithNoRestart(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, quickReload)
	issued := bed.Run(t, proxy.Command("kubeconfig", "--as-proxy"))
	leaked := proxy.Client(bed.User{Token: regexp.MustCompile(`wpx_\S+`).FindString(issued.Stdout)})
	keptWatch, leakedWatch := f.watch(proxy.Client(proxy.Issue("--as-proxy"))), f.watch(leaked)

	bed.Contains(t, bed.Output(t, proxy.Command("revoke", strings.Fields(issued.Stderr)[2])), "denied-tokens")
	_, _ = leakedWatch.Rest()
	waitBody(t, leaked, f.path, "deny list")
	f.stillDelivers(keptWatch)
}

func TestTheConfigFileMovesClustersAndSettingsWithNoRestart(t *testing.T) {
	f := newFixture(t)
	config := bed.WriteFile(t, "config.yaml", []byte("context: [a]"))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("a", bed.Reader), f.context("b", bed.Reader)), Args: []string{quickReload, "--config", config},
	})
	a, b := bed.NewClient(t, proxy.Cluster("a"), bed.Admin), bed.NewClient(t, proxy.Cluster("b"), bed.Admin)
	watch := f.watch(a)
	waitBody(t, b, f.path, notServed)

	replace(t, config, []byte("context: [a, b]\nmax-streams: 7\nclusters: {b: {mode: forward}}"))
	waitCode(t, b, f.path, http.StatusOK)
	waitBody(t, proxy.Client(bed.Admin), f.path, notServed)
	if source := f.watch(b).Source(); source == "cache" || watch.Source() != "cache" {
		t.Errorf("a's watch is from the %s, and b's from the %s", watch.Source(), source)
	}
	bed.Contains(t, proxy.WaitLog("only at a restart"), "max-streams")

	replace(t, config, []byte("context: [a]\nhidde: pods"))
	bed.Contains(t, proxy.WaitLog("hidde"), config, "last good state")
	bed.Check(t, b.Probe(f.path))
	waitBody(t, proxy.Admin, "/metrics", "watchproxy_reload_errors 3")
	bed.Contains(t, printStatus(t, proxy, "--unhealthy"), "<none> config file now reload", "hidde", "max-streams", "default-cluster")

	replace(t, config, []byte("context: [a]"))
	waitBody(t, b, f.path, notServed)
	bed.Check(t, proxy.Client(bed.Admin).Probe(f.path))
	f.stillDelivers(watch)
	waitBody(t, proxy.Admin, "/metrics", "watchproxy_reload_errors 0")
	bed.Contains(t, proxy.WaitLog("cluster added")+proxy.WaitLog("cluster removed"), `"cluster":"b"`)
	loggedOnce(t, proxy, "hidde")
	loggedOnce(t, proxy, "only at a restart")
}

func TestTheRootPassesToAnotherClusterOnlyByName(t *testing.T) {
	f := newFixture(t)
	config := bed.WriteFile(t, "config.yaml", []byte("context: [staging]"))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("staging", bed.Reader), f.context("prod", bed.Reader)), Args: []string{quickReload, "--config", config},
	})
	root := proxy.Client(bed.Admin)
	bed.Check(t, root.Probe(f.path))

	replace(t, config, []byte("context: [prod]"))
	waitCode(t, bed.NewClient(t, proxy.Cluster("prod"), bed.Admin), f.path, http.StatusOK)
	waitBody(t, root, f.path, notServed)
	bed.Contains(t, proxy.WaitLog("no longer served at"), "staging")

	replace(t, config, []byte("context: [prod]\ndefault-cluster: prod"))
	waitCode(t, root, f.path, http.StatusOK)
}

func TestClustersComeAndGoWithTheirFiles(t *testing.T) {
	f := newFixture(t)
	dir := t.TempDir()
	mount := func(name string, content []byte) {
		bed.Check(t, os.Rename(bed.WriteFile(t, name, content), filepath.Join(dir, name)))
	}
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Args: []string{quickReload, "--kubeconfig-dir", dir}})
	client := func(name string) *bed.Client { return bed.NewClient(t, proxy.Cluster(name), bed.Admin) }

	mount("a", bed.KubeconfigBytes(t, f.context("a", bed.Reader)))
	waitCode(t, client("a"), f.path, http.StatusOK)
	watch := f.watch(client("a"))

	mount("self", bed.KubeconfigBytes(t, bed.KubeContext{Name: "self", Endpoint: proxy.Cluster("self"), User: bed.Reader}))
	waitBody(t, client("self"), f.path, `kind \"loop\"`)
	waitBody(t, proxy.Admin, "/status", "own address")

	mount("a", []byte("clusters: ["))
	proxy.WaitLog("last good state")
	bed.Check(t, os.Remove(filepath.Join(dir, "self")))
	waitBody(t, client("self"), f.path, notServed)
	f.stillDelivers(watch)
	loggedOnce(t, proxy, "last good state")

	mount("a", bed.KubeconfigBytes(t, unreachable(t, "a")))
	_, _ = watch.Rest()
	waitBody(t, client("a"), f.path, "refused")
}
