package cli

import (
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestBadInputEndsWithOneLineThatNamesIt(t *testing.T) {
	t.Parallel()
	good := bed.Kubeconfig(t, unreachable(t, "prod"), unreachable(t, "edge"))
	file := func(content string) string { return bed.WriteFile(t, "given", []byte(content)) }
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	bed.Check(t, err)
	defer taken.Close()
	self := unreachable(t, "self")
	certificate := unreachable(t, "kind")
	certificate.User = bed.User{KeyPair: bed.NewCA(t).Serving(t)}
	broken, missing := file("users: [{user: {token: hunter2"), filepath.Join(t.TempDir(), "missing")

	serve := func(args ...string) []string {
		return append([]string{"serve", "--kubeconfig", good, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"}, args...)
	}
	kubeconfig := func(args ...string) []string { return append([]string{"kubeconfig", "--kubeconfig", good}, args...) }
	for _, c := range []struct {
		want string
		args []string
	}{
		{"kubeconfig", serve("--kubeconfig=")},
		{missing, serve("--kubeconfig", missing)},
		{broken, serve("--kubeconfig", broken)},
		{`"staging"`, serve("--context=staging")},
		{`default-cluster "edge"`, serve("--default-cluster=edge")},
		{missing, serve("--config", missing)},
		{`unknown key "lissen"`, serve("--config", file("lissen: x"))},
		{`cluster "edge", which is not served`, serve("--config", file("clusters: {edge: {mode: forward}}"))},
		{"move it under clusters.NAME", serve("--all-contexts", "--endpoint=https://127.0.0.1:1")},
		{"a URL such as https://", serve("--endpoint=127.0.0.1:1")},
		{"no way to check their certificates", serve("--endpoint=https://127.0.0.1:1")},
		{"semantic version", serve("--server-version=1.30")},
		{`"a[b"`, serve("--hide=a[b")},
		{taken.Addr().String() + ": bind: address already in use; choose another address with --listen", serve("--listen", taken.Addr().String())},
		{"--admin-listen", serve("--admin-listen", taken.Addr().String())},
		{"this proxy's own address", serve("--kubeconfig", bed.Kubeconfig(t, self), "--listen", self.Endpoint.Address())},
		{"give both", serve("--tls-cert-file", broken)},
		{broken, serve("--tls-cert-file", broken, "--tls-private-key-file", broken)},
		{broken + ", line 1", serve("--token-signing-key-file", broken)},
		{"--state-dir", serve("--state-dir", broken)},
		{"won't replace " + good, serve("--write-kubeconfig", good)},
		{"default-cluster", serve("--all-contexts", "--write-kubeconfig", missing)},
		{"no use without write-kubeconfig", serve("--write-kubeconfig-view=mine")},
		{`"shop" is neither`, serve("--write-kubeconfig", missing, "--write-kubeconfig-view=shop")},
		{"--as USER or --as-proxy", kubeconfig("--kubeconfig", bed.Kubeconfig(t, certificate))},
		{"--as needs a user's name", kubeconfig("--as=")},
		{"--context needs a context's name", kubeconfig("--context=")},
		{"only a shell expands ~", serve("--config", file("state-dir: ~/state"))},
		{"exclude each other", kubeconfig("--as=alice", "--as-proxy")},
		{"issued-tokens is false", kubeconfig("--as-proxy", "--config", file("issued-tokens: false"))},
		{"https://", kubeconfig("--server=http://127.0.0.1:1")},
		{"no proxy answers at " + self.Endpoint.Address(), []string{"status", "--admin-listen", self.Endpoint.Address()}},
		{"has no signing key", []string{"revoke", strings.Repeat("a", 24), "--state-dir", t.TempDir()}},
		{"24 hexadecimal digits", []string{"revoke", "wpx_hunter2", "--token-deny-list-file", missing}},
		{"needs a token's ID", []string{"revoke"}},
		{"give them all one", []string{"revoke", strings.Repeat("a", 24), "--config", file("{state-secret: a/b, state-dir: state}")}},
		{"serve", []string{"sreve"}},
		{`not "prod"; name a context with --context`, []string{"doctor", "prod"}},
		{`no table "stream": want clusters, `, []string{"status", "stream"}},
	} {
		result := bed.Run(t, bed.Watchproxy(t, c.args...))
		if result.Code != 1 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("%q: want exit code 1 and one line on stderr, got %+v", c.args, result)
		}
		bed.Contains(t, result.Stderr, c.want)
		lacks(t, result.Stderr, "hunter2")
	}
}

func TestAClusterThatIsDownIsNoErrorAndLeavesTheProxyReady(t *testing.T) {
	t.Parallel()
	proxy := bed.StartProxy(t, unreachable(t, "test").Endpoint)
	waitCode(t, proxy.Client(bed.Admin), bed.ConfigMaps("default"), http.StatusServiceUnavailable)
	bed.Check(t, proxy.Admin.Probe("/readyz"))
	bed.Check(t, proxy.Admin.Probe("/livez"))
	proxy.Stop()
}

func TestHelpVersionAndCompletion(t *testing.T) {
	t.Parallel()
	bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "--help")), "serve", "kubeconfig", "doctor", "status", "completion")
	short := bed.Output(t, bed.Watchproxy(t, "serve", "--help"))
	bed.Contains(t, short, "\nTLS:\n", "--tls-san HOST", "--kubeconfig FILE", "`watchproxy serve --help-all` shows")
	if strings.Contains(short, "DURATION") {
		t.Errorf("the short help has a timer:\n%s", short)
	}
	bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "serve", "--help-all")), "--tls-san HOST", "--max-staleness DURATION", "(default 5m)")
	bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "version")), "watchproxy ")
	bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "completion", "bash")), "__start_watchproxy")
	bed.Contains(t, bed.Output(t, bed.Watchproxy(t, "__complete", "serve", "--write-loop", "")), "report\nbrake\noff\n")
}
