package cli

import (
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestShutdownEndsWatchesCleanlyAndLetsAWriteFinish(t *testing.T) {
	f := newFixture(t)
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	proxy := bed.StartProxy(t, link.Endpoint, "--shutdown-grace-period=2m")
	watches := []*bed.Watch{f.watch(proxy.Client(bed.Admin)), f.watch(proxy.Client(bed.Admin).Over(bed.HTTP1))}
	release := make(chan struct{})
	written := link.HoldWrite(proxy.Client(bed.Admin), f.path, bed.ConfigMap("held", "1"), release)

	proxy.Signal(syscall.SIGTERM)
	for _, watch := range watches {
		if events, err := watch.Rest(); err != nil || len(events) > 0 {
			t.Errorf("a watch ended with %v, %v", events, err)
		}
	}
	waitCode(t, proxy.Admin, "/readyz", http.StatusServiceUnavailable)
	bed.Check(t, proxy.Admin.Probe("/livez"))
	if proxy.Client(bed.Admin).Probe("/version") == nil {
		t.Error("a new connection was served")
	}

	close(release)
	bed.Check(t, <-written)
	if code := proxy.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestAHangUpDrainsToo(t *testing.T) {
	f := newFixture(t)
	// A signal that the test ignores, as under nohup, would be ignored by its children too.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	proxy := bed.StartProxy(t, f.Endpoint, "--shutdown-grace-period=2s")
	watch := f.watch(proxy.Client(bed.Admin))
	proxy.Signal(syscall.SIGHUP)
	if _, err := watch.Rest(); err != nil || proxy.Wait() != 0 {
		t.Errorf("the watch ended with %v, and the proxy with exit code %d", err, proxy.Wait())
	}
}

func TestShutdownCutsWhatOutlastsTheGracePeriod(t *testing.T) {
	f := newFixture(t)
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	proxy := bed.StartProxy(t, link.Endpoint, "--shutdown-grace-period=100ms")
	written := link.HoldWrite(proxy.Client(bed.Admin), f.path, bed.ConfigMap("held", "1"), nil)
	proxy.Stop()
	if <-written == nil {
		t.Error("a write that was cut looked like a success")
	}
	bed.Contains(t, proxy.Log(), "the grace period is over")
}

func TestTheDelayServesOnUnreadyUntilASecondSignal(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--shutdown-delay-duration=1h")
	proxy.Signal(syscall.SIGTERM)
	waitCode(t, proxy.Admin, "/readyz", http.StatusServiceUnavailable)
	f.stillDelivers(f.watch(proxy.Client(bed.Admin)))
	proxy.Signal(syscall.SIGINT)
	if code := proxy.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
}

func TestLimitsDropBadConnectionsAndSpareWatches(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--read-header-timeout=2s", "--dead-connection-timeout=3s", "--max-header-bytes=8Ki")
	plain := proxy.Client(bed.Admin).Over(bed.HTTP1)
	quiet := f.watch(plain)
	waitCode(t, plain.With("X-Padding", strings.Repeat("x", 32<<10)), f.path, http.StatusRequestHeaderFieldsTooLarge)

	sockets := relay.StartTCP(t, proxy.Endpoint)
	f.watch(bed.NewClient(t, sockets.Endpoint, bed.Admin))
	sockets.Freeze()

	slow, err := tls.Dial("tcp", proxy.Address(), proxy.TLS(t, bed.Anonymous))
	bed.Check(t, err)
	defer slow.Close()
	_, _ = io.WriteString(slow, "GET /version HTTP/1.1\r\n")
	bed.Check(t, slow.SetDeadline(time.Now().Add(bed.Patience)))
	if _, err := io.Copy(io.Discard, slow); os.IsTimeout(err) {
		t.Error("a request that never finished its headers was not dropped")
	}

	bed.WaitFor(t, "open watches", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_consumers") })
	f.stillDelivers(quiet)
}
