package core_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestKubectlGetsWatchesAppliesAndDeletes(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	user, _ := f.userWith(bed.Allow("configmaps", "*"))
	kubectl, in := bed.NewKubectl(t, proxy.Endpoint, user), "--namespace="+f.namespace
	manifest := bed.WriteFile(t, "a.yaml", []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}, data: {a: b}}"))

	bed.Contains(t, kubectl.Output(in, "apply", "-f", manifest), "configmap/applied created")
	bed.Contains(t, kubectl.Output(in, "get", "configmaps"), "NAME", "DATA", "applied")
	watching := bed.Start(t, kubectl.Command(in, "get", "configmaps", "-w", "--output-watch-events"))
	watching.WaitLog("applied")
	waitMetric(t, proxy, 1, "watchproxy_consumers")
	bed.Contains(t, kubectl.Output(in, "delete", "-f", manifest), "deleted")
	bed.Contains(t, watching.WaitLog("DELETED"), "applied")

	for resource, want := range map[string]string{"configmaps": "yes\n", "secrets": "no\n"} {
		if got := kubectl.Run(in, "auth", "can-i", "list", resource); got.Stdout != want {
			t.Errorf("can-i list %s: %+v", resource, got)
		}
	}
}

func TestTwoHundredWatchersCostOneWatchAndGetTheClustersEvents(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, shareAtOnce)
	user, _ := f.userWith(bed.Read("configmaps"))
	clients := []*bed.Client{proxy.Client(bed.Admin), proxy.Client(user), proxy.Client(user).Over(bed.HTTP1)}
	f.admin.Create(f.configMaps, bed.ConfigMap("first", "1", "pick=yes"))

	selectors := []string{"", "&labelSelector=pick%3Dyes", "&fieldSelector=metadata.name!%3Db", "&labelSelector=pick"}
	var direct, proxied []*bed.Watch
	for i := range 200 {
		path := f.configMaps + "?" + anyVersion + selectors[i%len(selectors)]
		if i < len(selectors) {
			bed.WaitFor(t, "the server's cache has the first object", 1, func() int { return len(f.admin.List(path).Items) })
			direct = append(direct, f.admin.Watch(path))
		}
		proxied = append(proxied, f.watchFrom("cache", clients[i%len(clients)], path))
	}
	f.admin.Create(f.configMaps, bed.ConfigMap("a", "1"))
	f.admin.Create(f.configMaps, bed.ConfigMap("b", "1", "pick=yes"))
	f.admin.Patch(f.configMaps+"/a", bed.ConfigMap("a", "2", "pick=yes"))
	f.admin.Patch(f.configMaps+"/b", bed.ConfigMap("b", "2", "pick=no"))
	f.admin.Delete(f.configMaps + "/a")
	f.admin.Create(f.configMaps, bed.ConfigMap("last", "1", "pick=yes"))

	untilLast := func(watch *bed.Watch) []byte {
		var text bytes.Buffer
		for _, event := range watch.Until(func(e bed.Event) bool { return e.Object.Name == "last" }) {
			fmt.Fprintf(&text, "%s %s\n", event.Type, event.Object.Raw)
		}
		return text.Bytes()
	}
	var want [][]byte
	for _, watch := range direct {
		want = append(want, untilLast(watch))
	}
	for i, watch := range proxied {
		if got := untilLast(watch); !bytes.Equal(got, want[i%len(want)]) {
			t.Fatalf("watcher %d got\n%s\nand a direct one\n%s", i, got, want[i%len(want)])
		}
	}
	if watches, lists := link.Count(relay.Watches("configmaps")), link.Count(relay.FullLists("configmaps")); watches != 1 || lists != 1 {
		t.Errorf("%d watches and %d lists went upstream", watches, lists)
	}
}

func TestWhatTheProxyCannotReadGetsDedicatedWatchesThatResume(t *testing.T) {
	for reason, own := range map[string]func(*fixture) bed.User{
		"no-proxy-credential": func(*fixture) bed.User { return bed.Anonymous },
		"proxy-not-allowed":   func(f *fixture) bed.User { return f.NewUser() },
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFixture(t)
			link := f.relay()
			proxy := f.proxyAs(own(f), link.Endpoint, "--max-backoff=100ms", shareAtOnce)
			user, _ := f.userWith(bed.Read("configmaps"))

			watch := f.watchFrom("dedicated", proxy.Client(user), f.configMaps)
			f.deliver(f.configMaps, watch)
			if cut := link.CutWatches(relay.Token(user.Token)); cut != 1 || watch.Reason() != reason {
				t.Errorf("the consumer had %d upstream watches, for the reason %q", cut, watch.Reason())
			}
			f.deliver(f.configMaps, watch)
			if list := proxy.Client(user).List(f.configMaps); len(list.Items) != 2 {
				t.Errorf("the list has %q", list.Names())
			}
			isStatus(t, tryWatch(t, proxy.Client(f.NewUser()), f.configMaps).Response, http.StatusForbidden, "cannot watch")
		})
	}
}

func TestSecretsAreReadOnlyWithTheConsumersCredential(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	client := bed.StartProxy(t, link.Endpoint).Client(bed.Admin)
	f.deliver(f.secrets, f.watchFrom("dedicated", client, f.secrets))
	list := client.Get(bed.Query(f.secrets, anyVersion))
	if own := link.Count(relay.Resource("secrets").And(relay.Token(bed.Reader.Token))); own != 0 || list.Reason() != "no-cache" {
		t.Errorf("the proxy read Secrets %d times, and the list's reason is %q", own, list.Reason())
	}
}

func TestErrorsAreStatusObjects(t *testing.T) {
	f := newFixture(t)
	sockets := relay.StartTCP(t, f.Endpoint)
	proxy := bed.StartProxy(t, sockets.Endpoint)
	client := proxy.Client(bed.Admin)

	for _, query := range []string{"labelSelector=%3D%3D%3D", "fieldSelector=nope%3D1", "limit=x", "continue=x", "watch=1&resourceVersionMatch=Exact"} {
		path := bed.Query(f.configMaps, query)
		if got, want := get(client, path), get(f.admin, path); got.Code != want.Code || !bytes.Equal(got.Body, want.Body) {
			t.Errorf("%s: got %d %s, and directly %d %s", query, got.Code, got.Body, want.Code, want.Body)
		}
	}
	isStatus(t, get(client, f.configMaps+"/missing"), http.StatusNotFound, "missing")
	isStatus(t, get(proxy.Client(bed.Anonymous), f.configMaps), http.StatusUnauthorized, "your own token", "watchproxy kubeconfig --as")
	isStatus(t, get(client, "/k8s/clusters/elsewhere"+f.configMaps), http.StatusServiceUnavailable, "elsewhere")

	client.Get(f.secrets) // only a credential that the cluster has served is told the details
	sockets.Refuse()
	for _, path := range []string{f.secrets, f.secrets + "?watch=true", f.configMaps + "/a", "/apis"} {
		response := get(client, path)
		isStatus(t, response, http.StatusServiceUnavailable, `"test"`)
		if response.Header.Get("Retry-After") == "" || strings.Contains(string(response.Body), bed.Admin.Token) {
			t.Errorf("%s: %v %s", path, response.Header, response.Body)
		}
	}
}
