package cli

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// These steps of TestTheStatusPage are about what the proxy does to its consumers.

func (p page) testRefusals(t *testing.T) {
	denyList := bed.WriteFile(t, "denied", nil)
	proxy := bed.StartProxy(t, p.Endpoint, "--max-watches-per-identity=2", "--token-deny-list-file="+denyList, quickReload)
	issued, client := proxy.Client(proxy.Issue("--as-proxy")), proxy.Client(bed.Admin)
	issued.Get(p.path)
	p.watch(client)
	client.Watch(p.path + "?unknown=1")
	p.open(proxy.AdminURL)
	p.waitText("#problems", "All is well")
	bed.Contains(t, p.waitText("#consumers", "admin configmaps 2 1 none"), "Watches 2 open")
	bed.Contains(t, p.text("#tiles"), "Open watches 2 →")

	id := regexp.MustCompile(`test valid <proxy> (\w+)`).FindStringSubmatch(p.waitText("#tokens", "test valid <proxy> "))[1]
	replace(t, denyList, []byte(id))
	waitCode(t, issued, p.path, http.StatusUnauthorized)
	waitCode(t, client, p.path+"?watch=true", http.StatusTooManyRequests)
	card := p.waitText("#problems", "Requests got 429 in test")
	bed.Contains(t, card, "admin: this credential has 2 watches open", "1 request, the last ")
	lacks(t, p.text("main"), "ll is well")
	bed.Contains(t, p.text("#tokens"), "test revoked <proxy> "+id)
	bed.Contains(t, printStatus(t, proxy, "all"), "admin got 429 in test", "test admin over-limit configmaps 1 ", " revoked ",
		" forward unknown-parameter 1 0")
}

func (p page) testCut(t *testing.T) {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	write := func() {
		p.direct.Patch(path+"/large", bed.Map{"metadata": bed.Map{"labels": bed.Map{"a": bed.UniqueName("a")}}})
	}
	p.direct.Create(path, bed.ConfigMap("large", strings.Repeat("x", 400<<10)))
	hasty := bed.StartProxy(t, p.Endpoint, "--stalled-consumer-timeout=1s")
	patient := bed.StartProxy(t, p.Endpoint, "--stalled-consumer-timeout=10m", "--history-bytes=1024")
	leaveUnread(t, hasty, bed.HTTP2, path+"?watch=true")

	// The sockets take all of this event, so no write blocks and no event waits. Only Linux says what they hold.
	if runtime.GOOS == "linux" {
		leaveUnread(t, patient, bed.HTTP1, path+"?watch=true")
		p.open(patient.AdminURL)
		p.wait(`/^\d+s$/.test(document.querySelector('#consumers td[data-label="Lag"]')?.innerText)`)
		bed.Contains(t, printStatus(t, patient, "consumers"), " unread (")
	}

	bed.Contains(t, hasty.WaitLog("cut off a consumer"), `"level":"warn"`, `"cause":"stalled"`, `"user":"admin"`, `"userAgent":"stuck/1"`)
	p.open(hasty.AdminURL)
	bed.Contains(t, p.waitText("#problems", "A consumer was cut off in test admin: it read nothing"), "configmaps · stuck/1 · from 127.0.0.1:")
	p.waitText("#tiles", "Open watches 0 →")
	bed.Contains(t, printStatus(t, hasty, "--unhealthy"), "test admin stalled configmaps 1 ")

	slow := leaveUnread(t, patient, bed.HTTP2, path+"?watch=true&timeoutSeconds=30")
	received := patient.Metrics().Sum("watchproxy_events_received_total")
	for range 3 {
		write()
	}
	bed.WaitFor(t, "events received", received+3, func() float64 { return patient.Metrics().Sum("watchproxy_events_received_total") })
	bed.WaitFor(t, "the history is dropped", true, func() bool { return patient.Metrics().Sum("watchproxy_stream_history_bytes") <= 1024 })
	events, err := io.ReadAll(slow)
	bed.Check(t, err)
	bed.Contains(t, string(events[max(0, len(events)-500):]), fmt.Sprint(`"code":`, http.StatusGone))
	bed.Contains(t, patient.WaitLog("cut off a consumer"), `"cause":"behind"`)
}
