package classify_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/settings"
)

const (
	pods    = "/api/v1/namespaces/n/pods"
	asTable = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

var requests = []struct{ method, target, accept, upgrade, want string }{
	{"GET", pods, "", "", "list list shared"},
	{"GET", "/clusters/%2A/apis/apps/v1/deployments?watch=", "", "", "watch watch shared"},
	{"GET", pods + "?watch=1", asTable, "websocket", "watch watch shared"},
	{"GET", pods, asTable, "", "list forward table-list"},
	{"GET", pods, "application/yaml", "", "list forward unknown-format"},
	{"GET", pods + "?watch=1", "", "SPDY/3.1", "watch forward upgrade"},
	{"GET", pods + "/a?watch=1", "", "", "get forward single-object"},
	{"GET", "/api/v1/namespaces/n/status", "", "", "get forward single-object"},
	{"GET", "/apis/apps/v1", "", "", "get document non-resource"},
	{"POST", pods, "", "", "create write write"},
	{"DELETE", pods + "?watch=1", "", "", "deletecollection write write"},
	{"GET", "/api/v1/watch/pods", "", "", "watch watch shared"},
	{"GET", "/api/v1/watch/namespaces/a/pods/b/log", "", "", "watch forward unusual-path"},
	{"GET", "/api/v1/namespaces/../pods", "", "", "list forward unusual-path"},
	{"GET", "/api/v1/namespaces/a%2Fb/pods", "", "", "list forward unusual-path"},
	{"GET", pods + "?pretty=1", "", "", "list forward unknown-parameter"},
	{"GET", pods + "?limit=%zz", "", "", "list forward invalid-query"},
	{"GET", pods + "?limit=1&resourceVersion=7", "", "", "list forward exact-version"},
	{"GET", pods + "?fieldSelector=spec.nodeName=a", "", "", "list list shared"},
	{"GET", pods + "?fieldSelector=spec.nodeName=a&watch=1", "", "", "watch watch shared"},
	{"GET", pods + "?watch=1&resourceVersion=12/34", "", "", "watch watch opaque-version"},
	{"GET", "/api/v1/secrets?watch=1", "", "", "watch watch no-cache"},
	{
		"GET", "/api/v1/secrets?watch=1&resourceVersion=x&sendInitialEvents=1&resourceVersionMatch=NotOlderThan",
		"", "", "watch forward opaque-version",
	},
	{"GET", "/apis/example.com/v1/gauges", "", "", "list polled-list polled"},
	{"GET", "/apis/example.com/v1/gauges?watch=1", "", "", "watch watch polled"},
	{"GET", pods + "?labelSelector=" + strings.Repeat("a", 101), "", "", "list refuse-selectors over-limit"},
}

func plan(method, target, accept, upgrade string) classify.Plan {
	path, query, _ := strings.Cut(target, "?")
	header := http.Header{"Accept": {accept}, "Upgrade": {upgrade}, "Connection": {"Upgrade"}}
	r := &http.Request{Method: method, URL: &url.URL{RawQuery: query}, Header: header}
	cluster := settings.DefaultCluster()
	cluster.Poll = settings.Resources{"gauges"}
	return classify.Request(r, path, classify.Cluster{Rules: read.Rules{Settings: &cluster, HasCredential: true, SameAnswers: true}, MaxSelectorBytes: 100})
}

func TestEachRequestGetsItsVerbHandlerAndReason(t *testing.T) {
	for _, c := range requests {
		p := plan(c.method, c.target, c.accept, c.upgrade)
		if got := p.Verb + " " + string(p.Handler) + " " + string(p.Reason); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.method, c.target, got, c.want)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, c := range requests {
		f.Add(c.method, c.target, c.accept, c.upgrade)
	}
	f.Fuzz(func(t *testing.T, method, target, accept, upgrade string) {
		p := plan(method, target, accept, upgrade)
		if p.Reason == "" {
			t.Fatalf("no reason: %+v", p)
		}
		shared := p.Reason == source.Shared
		if p.Handler != classify.List && p.Handler != classify.Watch {
			return
		}
		// What the proxy asks the cluster in the consumer's place must be what the consumer asked.
		rawPath, _, _ := strings.Cut(target, "?")
		path, err := url.PathUnescape(rawPath)
		if t := p.Target; t.LegacyWatch {
			path = strings.Replace(path, t.GroupVersionPath()+"/watch/", t.GroupVersionPath()+"/", 1)
			if name := p.Options.Selector.Pinned("metadata.name"); t.Name != "" {
				path = strings.TrimSuffix(path, "/"+name)
			}
		}
		if err != nil || path != p.Target.Path() || method != http.MethodGet || p.Options.Watch != (p.Verb == "watch") {
			t.Errorf("it is answered as a %s of %s", p.Verb, p.Target.Path())
		}
		if shared && p.Target.Resource == "secrets" {
			t.Errorf("it is shared: %+v", p)
		}
	})
}
