package cli

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// page is a browser, and the proxy of startBusy with its user.
type page struct {
	fixture
	*browser
	proxy *bed.Proxy
	user  bed.User
}

// The steps share one browser, since it is slow to start.
func TestTheStatusPage(t *testing.T) {
	p := page{fixture: newFixture(t)}
	stuck := startStuck(t, p.fixture) // first, since it takes ten seconds to be a problem
	p.proxy, p.user = startBusy(t, p.fixture)
	p.browser = startBrowser(t)
	p.resize(1280, 800)

	p.run("shows the balance and the heaviest consumers, live", p.testLoad)
	p.run("keeps a user's text as text", p.testMarkup)
	p.run("shows loops, shims and a refused stream", p.testTroubles)
	p.run("shows endpoints and a failing check", p.testEndpoints)
	p.run("drops a card whose manifest was copied and applied", p.testManifest)
	p.run("is not frozen by a selection", p.testSelection)
	p.run("says when its data is stale", p.testStale)
	p.run("filters everything", p.testFilter)
	p.run("keeps focus and scrolling", p.testRedraw)
	p.run("folds a crowd", p.testCrowd)
	p.run("shows a cluster's outage to whoever filters for a part of it", p.testFilteredOutage)
	p.run("adds up a consumer of many clusters, and fits them on a phone", p.testFleet)
	p.run("shows a slow rate as it is", p.testRate)
	p.run("tells owned streams from shared ones", p.testOwnedStreams)
	p.run("shows a revoked token, a 429 and a forwarded watch", p.testRefusals)
	p.run("shows lag before a write blocks, and keeps a trace of the cut", p.testCut)
	p.run("names a stuck dedicated watch, on a phone too", func(t *testing.T) { p.testStuck(t, stuck) })
}

func (p page) testLoad(t *testing.T) {
	p.open(p.proxy.AdminURL)
	bed.Contains(t, p.waitText("#problems", "Cluster edge is down"), "refused")
	opening := p.text("main")
	bed.Contains(t, p.text("#summary"), "Watches 4 open, ", "Requests 4 since the start, ", "Bytes ", "Memory ", "Delay ", `Advice cluster "edge"`)
	if want := "Health cluster edge is down "; !strings.HasPrefix(opening, want) || !strings.Contains(printSummary(t, p.proxy), want) {
		t.Errorf("the page and the command don't both open with %q: %s", want, opening)
	}
	p.waitText("#clusters tbody tr", "edge down")
	p.waitText("#consumers", p.user.Name+" configmaps 3 0 none")
	p.waitText("#unshared", "prod secrets")
	p.waitText("#reviews", "prod read a read had no recent decision")
	p.waitText("#top", p.user.Name+" Go-http-client/2.0 3 3 → ")
	bed.Contains(t, p.text("#top"), "overhead ", "review ", "no-cache ")
	lacks(t, p.text("#top"), "%")

	// Four watches cost the cluster more than they save, with those that follow RBAC.
	bed.Eventually(t, func() error {
		var report struct {
			Clusters []struct{ Balance struct{ UpstreamWatches int } }
		}
		p.proxy.Status(&report)
		sent := report.Clusters[1].Balance.UpstreamWatches
		want := fmt.Sprintf("Open watches 4 → %d %d more than asked", sent, sent-4)
		if shown := p.text("#tiles"); !strings.Contains(shown, want) {
			return fmt.Errorf("no %q in %q", want, shown)
		}
		return nil
	})
	bed.WaitFor(t, "there is a rate of events", "true", func() string {
		p.direct.For(t).Patch(p.path+"/first", bed.ConfigMap("first", bed.UniqueName("value")))
		return p.eval(`parseFloat(document.querySelectorAll("#tiles strong")[3].innerText) > 0`)
	})

	background := func(scheme string) string {
		features := []bed.Map{{"name": "prefers-color-scheme", "value": scheme}}
		p.call("Emulation.setEmulatedMedia", bed.Map{"features": features}, nil)
		return p.eval("getComputedStyle(document.body).backgroundColor")
	}
	if background("light") == background("dark") {
		t.Error("the page has no dark form")
	}
}

func (p page) testMarkup(t *testing.T) {
	const markup = `<img src=x onerror="document.title='taken'"></td><script>alert(1)</script>`
	const added = `document.querySelectorAll("main img, main script").length + " " + document.title`
	p.open(p.proxy.AdminURL)
	p.watch(p.proxy.Client(bed.Admin).For(t).As(markup, "system:masters").With("User-Agent", markup))
	p.waitText("#consumers", markup)
	p.waitText("#top", "(impersonated by admin) "+markup)
	p.expect(added, "0 (1) watchproxy")

	p.open(bed.Query(p.proxy.AdminURL+"/", "cluster=%3Cimg%20src%3Dx%3E"))
	p.waitText("#scope", "Cluster <img src=x>")
	p.expect(added, "0 (1) watchproxy")
}

func (p page) testTroubles(t *testing.T) {
	p.open(startTroubled(t, p.fixture).AdminURL)
	bed.Contains(t, p.waitText("#problems", "Stream of services in test is refused"), "kind: RoleBinding",
		"Write loop on configmaps in test admin makes 2 writes a minute to "+p.namespace+"/first Look for")
	p.waitText("#streams h2", "1 shared upstream watch")
	p.waitText("#shims tbody", "test /version set by --server-version 1")
}

func (p page) testEndpoints(t *testing.T) {
	link, dead := relay.StartHTTP(t, p.Endpoint, relay.HTTPOptions{}), "https://"+bed.FreeAddress(t)
	p.open(bed.StartProxy(t, link.Endpoint, "--endpoint="+dead+","+link.URL).AdminURL)
	p.waitText("#endpoints", "test ready "+link.URL+" yes")
	p.waitText("#endpoints", "test down "+dead+" no")
	p.waitText("#problems", "Endpoint "+dead+" of test is down")

	link.Use(relay.Handle(relay.Path("/readyz"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, "[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n")
	})))
	p.open(bed.StartProxy(t, link.Endpoint).AdminURL)
	bed.Contains(t, p.waitText("#problems", "Cluster test is degraded (failing: etcd)"), "quorum")
	p.waitText("#clusters tbody", "test degraded failing: etcd")
}

func (p page) testManifest(t *testing.T) {
	user := p.reader()
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: bed.Kubeconfig(t, p.context("test", p.reader()))})
	client := proxy.Client(proxy.Issue("--as", user.Name, "--as-group=dev", "--duration=8h"))
	waitCode(t, client, p.path+"/first", http.StatusForbidden)
	// The right is missing too where a request names the user, with a token that acts as the proxy.
	waitCode(t, proxy.Client(proxy.Issue("--as-proxy", "--duration=3s")).As("eve"), p.path, http.StatusForbidden)

	p.open(proxy.AdminURL)
	bed.Contains(t, p.waitText("#problems", "A token of <proxy> in test expire"),
		"The proxy may not impersonate a user in test", `impersonate users "eve"`)
	p.typeFilter("impersonate " + user.Name + `"`)
	p.waitText("#problems h2", "The proxy may not impersonate "+user.Name+" in test")
	p.expect(`(pre => pre.scrollHeight <= pre.clientHeight)(document.querySelector("pre"))`, "true")

	p.call("Emulation.setFocusEmulationEnabled", bed.Map{"enabled": true}, nil)
	p.call("Browser.grantPermissions",
		bed.Map{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}}, nil)
	p.click(".manifest button")
	p.waitText(".manifest button", "Copied")
	manifest := p.eval("navigator.clipboard.readText()")

	// A page that is not on localhost has no clipboard API.
	p.eval(`navigator.clipboard.writeText("").then(() => navigator.clipboard.writeText = undefined)`)
	p.click(".manifest button")
	p.wait(`navigator.clipboard.readText().then(text => text.includes("kind: ClusterRoleBinding"))`)
	p.expect("getSelection().isCollapsed", "false")

	file := bed.WriteFile(t, "rbac.yaml", []byte(manifest))
	bed.NewKubectl(t, p.Endpoint, bed.Admin).Output("create", "--validate=false", "-f", file)
	waitCode(t, client, p.path+"/first", http.StatusOK)
	p.waitText("#problems", "Nothing matches")
	p.click("#scope a")
	bed.Contains(t, p.waitText("#tokens", "test valid "+user.Name+" dev "), " in 7h ")
}

func (p page) testSelection(t *testing.T) {
	link := relay.StartTCP(t, p.Endpoint)
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=100ms")
	p.watch(proxy.Client(bed.Admin))
	p.open(proxy.AdminURL)
	p.waitText("#problems", "All is well: 1 cluster ready")
	p.eval(`getSelection().selectAllChildren(document.querySelector("#problems h2"))`)
	p.waitRedraw()
	p.expect("getSelection()", "All is well: 1 cluster ready")
	link.Refuse()
	lacks(t, p.waitText("#problems", "Cluster test is down"), "All is well")
}

// waitRedraw waits until another report has been drawn.
func (p page) waitRedraw() {
	p.wait(fmt.Sprintf("about.textContent !== %q", p.eval("about.textContent")))
}

// startStuck serves a dedicated watch whose consumer reads nothing.
func startStuck(t *testing.T, f fixture) *bed.Proxy {
	proxy := bed.StartProxy(t, f.Endpoint, "--stalled-consumer-timeout=10m")
	secrets := bed.Collection("v1", "secrets", f.direct.NewNamespace())
	f.direct.Create(secrets, bed.Map{
		"metadata": bed.Map{"name": "large"}, "stringData": bed.Map{"key": strings.Repeat("x", 256<<10)},
	})
	leaveUnread(t, proxy, bed.HTTP2, secrets+"?watch=true&labelSelector=tier!%3Dtest")
	f.watch(proxy.Client(bed.Admin))
	return proxy
}

// leaveUnread sends a request whose consumer, stuck/1, reads nothing of the answer.
func leaveUnread(t *testing.T, proxy *bed.Proxy, protocol bed.Protocol, uri string) io.Reader {
	transport := proxy.Transport(t, bed.Admin, protocol)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL+uri, nil)
	bed.Check(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + bed.Admin.Token}, "User-Agent": {"stuck/1"}}
	response, err := transport.RoundTrip(request)
	bed.Check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response.Body
}

func (p page) testStuck(t *testing.T, proxy *bed.Proxy) {
	p.resize(390, 800)
	p.open(proxy.AdminURL)
	card := p.waitText("#problems", "Slow consumer in test admin is behind on 1 watch: 1 event, ")
	bed.Contains(t, card, "behind: secrets in ", " · tier!=test · dedicated · stuck/1 · from 127.0.0.1:")
	lacks(t, card, "configmaps")
	bed.Contains(t, printStatus(t, proxy, "--unhealthy"), " dedicated no-cache 1 1 (")

	p.waitText(`#consumers td[data-label="Lag"]`, "1 event, ")
	p.expect(`[...document.querySelectorAll("body *")].filter(node => node.getBoundingClientRect().right > innerWidth)
		.map(node => node.outerHTML).join()`, "")
	for _, selector := range []string{`#clusters td[data-label="State"]`, `#streams td[data-label="State"]`} {
		if state := p.text(selector); !slices.Contains([]string{"ready", "live"}, state) {
			t.Errorf("%s shows %q", selector, state)
		}
	}
	p.expect(`document.querySelector('#unshared td[data-label="Why"]').clientWidth > 300`, "true")

	proxy.Kill()
	p.waitText("#problems", "There is no answer from the proxy")
}
