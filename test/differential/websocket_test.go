package differential_test

import (
	"encoding/base64"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const dashboard = "https://dashboard.example"

// asBrowser sends the token as a subprotocol, since a page can set no header on a WebSocket.
func asBrowser(user bed.User, origin, protocols string) http.Header {
	bearer := "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(user.Token))
	return http.Header{"Origin": {origin}, "Sec-Websocket-Protocol": {bearer + ", " + protocols}}
}

func TestWebSocketsTakeTheTokenAsASubprotocolAsTheServerDoes(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "a")
	var pairs []pair
	for _, c := range []struct {
		user                        bed.User
		parameters, protocols, want string
	}{
		{bed.Admin, "", "base64.binary.k8s.io", shared},
		{bed.Admin, "", "made.up", shared},
		{bed.Admin, "color=red", "base64.binary.k8s.io", "forward/unknown-parameter"},
		{bed.Admin, "", "one, two", "forward/upgrade"},
		{bed.Admin, "labelSelector=a+b", "base64.binary.k8s.io", invalid},
		{r.cluster.NewUser(), "", "base64.binary.k8s.io", "forward/not-allowed"},
		{bed.Stranger, "", "base64.binary.k8s.io", "forward/not-allowed"},
	} {
		request, header := query(path, "watch=1", c.parameters), asBrowser(c.user, dashboard, c.protocols)
		_, got := r.proxied.dial(t, request, header)
		_, want := r.direct.dial(t, request, header)
		expectOrigin(t, c.protocols+" "+request, got.Response, c.want)
		pairs = append(pairs, pair{got, want, number(t, now)})
	}
	last := r.fill(t, configMaps, path, "b")
	for _, p := range pairs {
		p.expectSame(t, last)
	}
}

func TestWebSocketWatchesAreSharedAndOutliveAnUpstreamCut(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	for k, upstream := range map[*kind]int{&configMaps: 2, &secrets: 4} {
		path := k.path(namespace)
		now := r.fill(t, *k, path, "before")
		var pairs []pair
		for _, f := range []format{plainJSON, plainJSON, protobuf, protobuf} {
			pairs = append(pairs, watchBoth(t, r.proxied, r.direct, webSocket, f, path, "", now))
		}
		bed.WaitFor(t, "upstream watches", upstream, func() int { return r.link.OpenWatches(k.resource) })

		r.link.Use(relay.Answer(relay.Watches(k.resource), http.StatusServiceUnavailable))
		expectEqual(t, "watches cut", r.link.CutWatches(relay.Watches(k.resource)), upstream)
		r.direct.Delete(path + "/before")
		r.fill(t, *k, path, "during")
		r.link.Use()
		last := r.fill(t, *k, path, "after")
		for _, p := range pairs {
			p.expectSame(t, last)
		}
	}
}

func TestAnExpiredWebSocketWatchSendsAnErrorAndClosesNormally(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := query(r.direct.CreateCRD(bed.CRD{}).Path(""), "resourceVersion=1")
	for _, f := range []format{plainJSON, protobufMetadata, table} {
		got, want := r.proxied.watch(t, webSocket, f, path), r.direct.watch(t, webSocket, f, path)
		expectSameBytes(t, got.what, got.next(t).frame, want.next(t).frame)
		for _, s := range []*stream{got, want} {
			if e, err := s.poll(t); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
				t.Errorf("%s: got %s and %v, want close 1000", s.what, e, err)
			}
		}
	}
}

func TestWebSocketsArePingedAndOneThatNeverAnswersIsDropped(t *testing.T) {
	t.Parallel()
	r := start(t, "--websocket-ping-interval=50ms", "--stalled-consumer-timeout=3s")
	path := configMaps.path(r.direct.NewNamespace())
	header := asBrowser(bed.Admin, dashboard, "base64.binary.k8s.io")
	conn, answering := r.proxied.dial(t, query(path, "watch=1"), header)
	var pings atomic.Int64
	pong := conn.PingHandler()
	conn.SetPingHandler(func(data string) error {
		pings.Add(1)
		return pong(data)
	})
	read := make(chan error, 1)
	go func() {
		_, _, err := answering.read()
		read <- err
	}()

	// Nobody reads the second socket, so nobody answers its pings.
	r.proxied.dial(t, query(path, "watch=1"), header)
	bed.WaitFor(t, "watches ended", 1, func() float64 { return r.proxy.Metrics().Sum("watchproxy_watches_ended_total") })
	r.fill(t, configMaps, path, "a")
	bed.Check(t, <-read)
	expectEqual(t, "pings came", pings.Load() > 1, true)
}

func TestOnlyAllowedOriginsGetCORSHeadersAndWebSockets(t *testing.T) {
	t.Parallel()
	r := start(t, `--cors-allowed-origins=dashboard\.example`)
	path := query(configMaps.path(r.direct.NewNamespace()), "resourceVersion=0")
	for from, allowed := range map[string]bool{dashboard: true, dashboard + ".other.example": false, "https://other.example": false, "null": false} {
		wantHeader, wantUpgrade := "", http.StatusForbidden
		if allowed {
			wantHeader, wantUpgrade = from, http.StatusSwitchingProtocols
		}
		page := r.proxied.With("Origin", from)
		preflight := page.With("Authorization").With("Access-Control-Request-Method", "GET").With("Access-Control-Request-Headers", "authorization").
			Do(http.MethodOptions, path, nil)
		expectEqual(t, from+": the preflight allows a token", preflight.Header.Get("Access-Control-Allow-Headers") == "authorization", allowed)
		for what, answer := range map[string]*bed.Response{
			"preflight": preflight, "list": page.Get(path), "watch": page.Watch(path).Response, "forwarded": page.Get("/version"),
		} {
			expectEqual(t, from+": "+what, answer.Header.Get("Access-Control-Allow-Origin"), wantHeader)
		}
		for _, parameters := range []string{"watch=1", "watch=1&color=red"} {
			_, socket := r.proxied.dial(t, query(path, parameters), asBrowser(bed.Admin, from, "base64.binary.k8s.io"))
			expectEqual(t, from+": WebSocket with "+parameters, socket.Code, wantUpgrade)
		}
	}
}
