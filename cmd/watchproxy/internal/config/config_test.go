package config

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/settings"
)

func write(t *testing.T, path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, content string, args ...string) (*CommandLine, *Options, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	write(t, path, content)
	flags := NewCommandLine()
	if err := flags.All().Parse(append(args, "--config", path)); err != nil {
		return nil, nil, err
	}
	options, err := flags.Resolve()
	return flags, options, err
}

func resolve(t *testing.T, content string, args ...string) *Options {
	t.Helper()
	_, options, err := parse(t, content, args...)
	if err != nil {
		t.Fatal(err)
	}
	return options
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func TestTheCommandLineWinsOverAClusterWhichWinsOverTheTopLevel(t *testing.T) {
	o := resolve(t, `
max-staleness: 1m
max-backoff: 1s
history-age: 1h
hide: [pods, events]
clusters:
  prod: {max-staleness: 2m, max-backoff: 2s, hide: nodes, no-cache: []}
  bare:
`, "--max-backoff=3s")
	prod, other := o.Cluster("prod"), o.Cluster("other")
	equal(t, "prod's own", prod.Streams.MaxStaleness, 2*time.Minute)
	equal(t, "prod's from the command line", prod.Streams.MaxBackoff, 3*time.Second)
	equal(t, "prod's from the top level", prod.Streams.HistoryAge, time.Hour)
	equal(t, "prod's list", prod.Shim.Hide, settings.Resources{"pods", "events", "nodes"})
	equal(t, "prod's emptied list", neverCached(prod), "")
	equal(t, "another's", other.Streams.MaxStaleness, time.Minute)
	equal(t, "another's list", other.Shim.Hide, settings.Resources{"pods", "events"})
	equal(t, "another's default", neverCached(other), "secrets")
	equal(t, "an empty entry", o.Cluster("bare"), other)
}

func TestAnAuthorizationTTLThatIsSetIsTheDefaultForRBACDecisions(t *testing.T) {
	o := resolve(t, "clusters: {strict: {authorization-ttl: 1m}, both: {authorization-ttl: 5s, rbac-decision-ttl: 2m}}")
	equal(t, "with neither", o.Cluster("other").RBACDecisionTTL, 10*time.Minute)
	equal(t, "with one", o.Cluster("strict").RBACDecisionTTL, time.Minute)
	equal(t, "with both", o.Cluster("both").RBACDecisionTTL, 2*time.Minute)
	o = resolve(t, "clusters: {own: {rbac-decision-ttl: 2m}}", "--authorization-ttl=5s")
	equal(t, "from the command line", o.Cluster("other").RBACDecisionTTL, 5*time.Second)
	equal(t, "a cluster's own", o.Cluster("own").RBACDecisionTTL, 2*time.Minute)
}

func TestAFlagAtItsDefaultStillWins(t *testing.T) {
	o := resolve(t, "access-log: true\nall-contexts: true\nno-cache: [pods]", "--access-log=false", "--context=a,b", "--no-cache=")
	equal(t, "access-log", o.Proxy.AccessLog, false)
	equal(t, "all-contexts", o.AllContexts, false)
	equal(t, "context", o.Contexts, []string{"a,b"})
	equal(t, "no-cache", neverCached(o.Cluster("a")), "")
}

func TestEveryDefaultCanBeGivenAsAKey(t *testing.T) {
	var file strings.Builder
	set := defaults().flags()
	for _, name := range slices.DeleteFunc(names(set), func(name string) bool { return name == "config" }) {
		file.WriteString(name + ": '" + set.Lookup(name).DefValue + "'\n")
	}
	got, want := resolve(t, file.String()), defaults()
	want.ConfigFile, want.clusters, want.Views = got.ConfigFile, got.clusters, got.Views
	equal(t, "options", got, want)
}

func TestYAMLAsPeopleWriteIt(t *testing.T) {
	o := resolve(t, "\ufeff---\r\nwrite-loop: off\r\nprofiling: yes\r\nno-cache:\r\nmax-cache-bytes: 1.5Gi\r\nkubeconfig: kube/config\r\n"+
		"clusters:\r\n  a: &bare {server-version: v1.30.0}\r\n  2024: {<<: *bare, mode: forward}\r\n---\r\n")
	equal(t, "off", o.Cluster("a").WriteLoop, settings.WriteLoopOff)
	equal(t, "yes", o.Profiling, true)
	equal(t, "a list with no items", neverCached(o.Cluster("a")), "secrets")
	equal(t, "a quantity", o.Proxy.MaxCacheBytes, 3<<29)
	equal(t, "a relative path", o.Kubeconfig, filepath.Join(filepath.Dir(o.ConfigFile), "kube", "config"))
	equal(t, "a merge", o.Cluster("2024").Shim.ServerVersion, "v1.30.0")
}

func TestABadFileGetsOneLineThatNamesTheFault(t *testing.T) {
	for content, want := range map[string]string{
		"listen: :1\nlisten-on: x":                 `line 2: unknown key "listen-on"`,
		"maxStaleness: 1m":                         `did you mean "max-staleness"`,
		"hide: a\nhide: b":                         `"hide" already defined`,
		"clusters: {a: {}, a: {}}":                 `"a" already defined`,
		"clusters: {a: {listen: ':1'}}":            `cluster "a": line 1: key "listen" holds for all clusters`,
		"clusters: [a]":                            "clusters: line 1: want KEY: VALUE",
		"clusters: {a: {hide: 'a[b'}}":             `cluster "a": line 1: hide: invalid value "a[b"`,
		"no-cache: !pods":                          "put the value in quotes",
		"no-cahce: pods":                           `did you mean "no-cache"`,
		"clusters:\n\ta: {}":                       "line 2 is indented with a tab",
		"```\nmode: cache":                         "line 1 is a Markdown fence",
		"hide: pods\nmode:\u00a0cache\npoll: pods": "line 2 has a no-break space",
		"config: other.yaml":                       "only be given on the command line",
		"listen: [a, b]":                           "listen: want a single value",
		"listen: 7443":                             "HOST:PORT",
		"max-staleness: 300":                       "a duration with a unit",
		"max-staleness: -1s":                       "0 or more",
		"max-watches: many":                        "a whole number",
		"max-watches: -1":                          "more than 0",
		"max-cache-bytes: 512m":                    "a size in bytes",
		"max-cache-bytes: 2GB":                     "a size in bytes",
		"max-cache-bytes: 100E":                    "a size in bytes",
		"authorization-ttl: 61s":                   "at most 1m",
		"server-version: 1.30":                     "a semantic version",
		"api-group: example.com":                   "GROUP/VERSION",
		"disable-shim: metrics":                    "one of version, health",
		"profiling: maybe":                         "true or false",
		"tls-san: proxy:443":                       "a DNS name",
		"cors-allowed-origins: '('":                "a regular expression",
		"mode: cache\n---\nmode: forward":          "second YAML document",
		"write-loop:":                              "write-loop: want a single value",
		"\n":                                       "it is empty",
		"```yaml\nmode: cache\n```":                "cannot start any token",
		"mode:\u00a0cache":                         "line 1: want KEY: VALUE",
		"- listen":                                 "want KEY: VALUE",
		"mode: cache\n\tlisten: x":                 "line 2: found a tab character",
		"{context: a, all-contexts: true}":         "exclude each other",
		"{tls-cert-file: a, tls-san: b.com}":       "can't go with tls-cert-file",
	} {
		_, _, err := parse(t, content, "--max-watches=1")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want one line with %q", content, err, want)
		}
	}
}

func TestTheCacheFollowsTheMemoryLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(10e9))
	equal(t, "by default", resolve(t, "# nothing").Proxy.MaxCacheBytes, 4e9)
	equal(t, "when given", resolve(t, "max-cache-bytes: 1G").Proxy.MaxCacheBytes, 1e9)
	for cache, want := range map[string]int64{"4G": 4e9 - 12<<20, "1G": 7e9 - 12<<20, "9G": 1e9} {
		equal(t, "requests, beside a cache of "+cache, resolve(t, "max-cache-bytes: "+cache).Proxy.MaxRequestBytes, want)
	}
	debug.SetMemoryLimit(1000 << 20)
	equal(t, "streams", resolve(t, "# nothing").Proxy.MaxStreams, 5120)
}

func TestReloadNamesKeysThatNeedARestartAndRefusesAnEmptiedFile(t *testing.T) {
	flags, started, err := parse(t, "hide: pods\nmax-streams: 5", "--log-level=warn")
	if err != nil {
		t.Fatal(err)
	}
	write(t, started.ConfigFile, "hide: nodes\ncontext: a\nlisten: ':1'\nlog-level: debug")
	o, _, err := flags.Reload(started)
	equal(t, "error while the file may be changing", err, nil)
	equal(t, "hide while the file may be changing", o.Cluster("a").Shim.Hide, settings.Resources{"pods"})
	o, needRestart, err := flags.Reload(started)
	equal(t, "error", err, nil)
	equal(t, "keys", needRestart, []string{"listen", "max-streams"})
	equal(t, "hide", o.Cluster("a").Shim.Hide, settings.Resources{"nodes"})

	write(t, started.ConfigFile, "")
	_, _, _ = flags.Reload(started) // lets the file settle
	if _, _, err := flags.Reload(started); err == nil {
		t.Error("a file caught in the middle of a rewrite reset the settings")
	}
}

func TestEndpointsAtTheTopLevelAreForASoleClusterAlone(t *testing.T) {
	const file = `
endpoint: [https://top]
clusters:
  own: {endpoint: [https://a, https://b]}
  bare: {mode: forward}
`
	o, given := resolve(t, file), resolve(t, file, "--endpoint=https://x,https://y")
	equal(t, "a cluster's own", o.Endpoints("own", "own"), []string{"https://a", "https://b"})
	equal(t, "the sole cluster's", o.Endpoints("bare", "bare"), []string{"https://top"})
	equal(t, "another's", given.Endpoints("bare", "own"), nil)
	equal(t, "the command line's", given.Endpoints("own", "own"), []string{"https://x", "https://y"})
	equal(t, "one cluster", o.CheckSole([]string{"own"}, "own"), nil)
	for _, served := range [][]string{{"own", "bare"}, {"bare"}} {
		if err := o.CheckSole(served, "own"); err == nil || !strings.Contains(err.Error(), "clusters.NAME") {
			t.Errorf("serving %q: %v", served, err)
		}
	}
	if _, _, err := parse(t, "clusters: {a: {endpoint: [http://a]}}"); err == nil {
		t.Error("an endpoint without TLS is accepted")
	}
}
