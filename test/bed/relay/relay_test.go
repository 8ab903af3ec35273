package relay_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

func expectQuiet(t *testing.T, watch *bed.Watch) {
	t.Helper()
	if event, err := watch.Poll(200 * time.Millisecond); !errors.Is(err, bed.ErrQuiet) {
		t.Fatalf("got %v, %v; want silence", event, err)
	}
}

func expectBroken(t *testing.T, watch *bed.Watch) {
	t.Helper()
	if events, err := watch.Rest(); err == nil || len(events) > 0 {
		t.Fatalf("got %v, %v; want a broken stream", events, err)
	}
}

func TestTCPFreezesCutsRefusesAndHeals(t *testing.T) {
	cluster := bed.Shared(t)
	direct := cluster.Client(bed.Admin)
	path := bed.ConfigMaps(direct.NewNamespace())
	link := relay.StartTCP(t, bed.Endpoint{URL: "https://" + bed.FreeAddress(t), CA: cluster.CA}, cluster.Endpoint)
	user := cluster.NewCertificateUser("certified", "system:masters")
	connect := func() *bed.Client { return bed.NewClient(t, link.Endpoint, user) }

	frozen := connect().Watch(path)
	link.Freeze()
	direct.Create(path, bed.ConfigMap("a", ""))
	connect().Watch(path).Expect(bed.Added, "a")
	expectQuiet(t, frozen)

	link.Refuse()
	expectBroken(t, frozen)
	if err := connect().Probe("/version"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("got %v, want a refusal", err)
	}

	link.Heal()
	link.Hang()
	hung := make(chan error)
	client := connect()
	go func() { hung <- client.Probe("/version") }()
	bed.WaitFor(t, "hung connections", 1, func() int { open, _ := link.Connections(); return open })
	link.Heal()
	connect().Get("/version")
	link.Cut()
	if <-hung == nil {
		t.Error("a hung connection answered")
	}
	if up, down := link.Bytes(); up == 0 || down == 0 {
		t.Errorf("counted %d bytes up and %d down", up, down)
	}
}

func TestHTTPBreaksOpenWatches(t *testing.T) {
	for _, protocol := range []bed.Protocol{bed.HTTP2, bed.HTTP1} {
		cluster := bed.Shared(t)
		direct := cluster.Client(bed.Admin)
		path := bed.ConfigMaps(direct.NewNamespace())
		link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{Protocol: protocol})
		client := bed.NewClient(t, link.Endpoint, bed.Admin)
		fromNow := func() *bed.Watch {
			return client.Watch(path + "?resourceVersion=" + direct.List(path).Metadata.ResourceVersion)
		}

		watch := client.Watch(path)
		link.Filter(relay.Swallow(relay.Any.First(1), bed.Added))
		direct.Create(path, bed.ConfigMap("lost", ""))
		direct.Create(path, bed.ConfigMap("kept", ""))
		watch.Expect(bed.Added, "kept")

		release := make(chan struct{})
		link.Filter(relay.Withhold(relay.Any, release))
		direct.Create(path, bed.ConfigMap("late", ""))
		expectQuiet(t, watch)
		close(release)
		watch.Expect(bed.Added, "late")

		link.Filter(relay.Truncate(relay.Any))
		direct.Delete(path + "/late")
		expectBroken(t, watch)
		link.Filter(nil)

		watch = fromNow()
		link.SilenceWatches(relay.Any)
		direct.Delete(path + "/kept")
		expectQuiet(t, watch)
		bed.WaitFor(t, "open watches", 1, func() int { return link.OpenWatches("configmaps") })
		link.CutWatches(relay.Any)
		expectBroken(t, watch)

		watch = fromNow()
		link.FailWatches(relay.Any, http.StatusGone)
		if code := watch.Next().Code(); code != http.StatusGone {
			t.Errorf("got code %d, want 410", code)
		}
		if _, err := watch.Poll(bed.Patience); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want a clean end", err)
		}
	}
}

func TestHTTPPassesRequestsUntouchedAndRecordsThem(t *testing.T) {
	inner := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	outer := relay.StartHTTP(t, inner.Endpoint, relay.HTTPOptions{})
	client := bed.NewClient(t, outer.Endpoint, bed.Admin)

	for _, uri := range []string{"/api/v1/namespaces/a%2fb//c:d?x=1;y=%zz&x=2", "//api"} {
		inner.Forget()
		client.Do(http.MethodGet, uri, nil)
		if inner.Count(func(r relay.Request) bool { return r.URI == uri }) != 1 {
			t.Errorf("sent %s, and the backend saw %+v", uri, inner.Requests(relay.Any))
		}
	}

	lists := relay.FullLists("configmaps")
	outer.Use(relay.Answer(lists.First(1), http.StatusTooManyRequests))
	refused, served := client.Do(http.MethodGet, bed.ConfigMaps(""), nil), client.Get(bed.ConfigMaps(""))
	if refused.Code != http.StatusTooManyRequests || outer.Count(lists) != 2 || inner.Bytes(lists) != int64(len(served.Body)) {
		t.Errorf("got %d, then %d bytes; the relay saw %+v", refused.Code, len(served.Body), outer.Requests(lists))
	}

	upgrade, err := client.Over(bed.HTTP1).With("Connection", "Upgrade").With("Upgrade", "websocket").With("Origin", outer.URL).
		With("Sec-WebSocket-Version", "13").With("Sec-WebSocket-Key", "MDEyMzQ1Njc4OWFiY2RlZg==").
		Open(t.Context(), http.MethodGet, "/api/v1/namespaces?watch=true", nil)
	bed.Check(t, err)
	defer upgrade.Body.Close()
	if _, err := upgrade.Body.Read(make([]byte, 1)); err != nil || upgrade.StatusCode != http.StatusSwitchingProtocols {
		t.Errorf("the upgrade got %s, then %v", upgrade.Status, err)
	}

	outer.SetCertificate(bed.NewCA(t).Serving(t))
	if client.Over(bed.HTTP2).Probe("/version") == nil {
		t.Error("a certificate from another CA was accepted")
	}
}
