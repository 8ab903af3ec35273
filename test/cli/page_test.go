package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// The steps share one browser, since it is slow to start.
func TestThePageIsLiveSafeAndReadable(t *testing.T) {
	f := newFixture(t)
	proxy, user := startBusy(t, f)
	b := startBrowser(t)
	b.open(proxy.AdminURL)
	bed.Contains(t, b.waitText("main > section:first-of-type", "Cluster edge is down"), "refused")
	b.waitText("#clusters tbody tr", "edge down")
	b.waitText("#tiles", "Watches saved 2 3 watches on 1 stream")
	b.waitText("#consumers", user.Name+" configmaps 3 0")
	b.waitText("#unshared", "prod secrets")
	b.waitText("#reviews", "prod read a read had no recent decision")

	const markup = `<img src=x onerror="document.title='taken'"></td><script>alert(1)</script>`
	f.watch(proxy.Client(bed.Admin).As(markup, "system:masters"))
	b.waitText("#consumers", markup)
	b.waitText("#tiles", "Watches saved 3 ")
	if got := b.eval(`document.querySelectorAll("main img, main script").length + " " + document.title`); got != "0 (1) watchproxy" {
		t.Errorf("a user's name became markup: %s", got)
	}

	bed.Eventually(t, func() error {
		f.direct.Patch(f.path+"/first", bed.ConfigMap("first", bed.UniqueName("value")))
		if rate := b.eval(`parseFloat(document.querySelectorAll("#tiles strong")[2].innerText) > 0`); rate != "true" {
			return fmt.Errorf("no rate of events in %q", b.eval("tiles.innerText"))
		}
		return nil
	})

	background := func(scheme string) string {
		b.call("Emulation.setEmulatedMedia", bed.Map{"features": []bed.Map{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
		return b.eval("getComputedStyle(document.body).backgroundColor")
	}
	if background("light") == background("dark") {
		t.Error("the page has no dark form")
	}

	b.open(startTroubled(t, f).AdminURL)
	bed.Contains(t, b.waitText("#problems", "Stream of services in test is refused"), "kind: RoleBinding",
		"Write loop on configmaps in test admin makes 2 writes a minute to "+f.namespace+"/first Look for")
	b.waitText("#tiles", "Watches saved 1 2 watches on 1 stream")
	b.waitText("#shims tbody", "test /version set by --server-version 1")

	crowd := withCrowd(t, proxy, 10_000)
	b.open(crowd)
	bed.Contains(t, b.waitText("#consumers", "10,000 open watches"), "Show more (4,990 hidden)")
	b.waitText("#consumers tbody tr", "user-4999")
	b.waitText("#problems", "user-4999 is 500 events and 30s behind")
	b.eval(`filter.focus()`)
	b.call("Input.insertText", bed.Map{"text": "user-1234"}, nil)
	if shown := b.waitText("#consumers tbody", "user-1234"); shown != "prod user-1234 pods 2 0 none" {
		t.Errorf("the filter left %q", shown)
	}
	if len(b.complaints) > 0 {
		t.Errorf("the browser complained: %s", b.complaints)
	}

	b.open(proxy.AdminURL)
	b.waitText("#consumers", user.Name)
	proxy.Kill()
	b.waitText("#connection", "no answer from the proxy")
}

// withCrowd returns an address with the proxy's page, and a status of so many watches, two to a user. The last one lags.
func withCrowd(t *testing.T, proxy *bed.Proxy, watches int) string {
	consumers := make([]bed.Map, watches)
	for i := range consumers {
		consumers[i] = bed.Map{"user": fmt.Sprint("user-", i/2), "resource": "pods", "source": "cache", "lagEvents": 0, "lagSeconds": 0}
	}
	consumers[watches-1] = consumers[watches-1].With(bed.Map{"lagEvents": 500, "lagSeconds": 30})
	var report bed.Map
	proxy.Status(&report)
	report["clusters"] = []bed.Map{{"name": "prod", "state": "ready", "eventsReceived": 0, "eventsSent": 0, "consumers": consumers}}
	encoded, err := json.Marshal(report)
	bed.Check(t, err)

	admin, err := url.Parse(proxy.AdminURL)
	bed.Check(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(admin))
	mux.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(encoded) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}
