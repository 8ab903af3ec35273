package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

const (
	// maxIdleConnections lets a burst through an HTTP/1.1 gateway reuse its connections.
	maxIdleConnections = 256
	idleTimeout        = 90 * time.Second
	// maxFrameBytes bounds the buffer that a connection keeps for the largest frame that it has read.
	maxFrameBytes = 64 << 10
	// maxStandings bounds the credentials that are remembered. One that is forgotten is unproven for one request.
	maxStandings = 10_000
)

var standingSeed = maphash.MakeSeed()

// pool holds the connections that were made with one TLS configuration.
type pool struct {
	config  *tls.Config
	byHost  map[string]*hostPool
	traffic *traffic.Counter
	// standings has an entry for the hash of each Authorization header that has had an answer.
	// It is nil for the proxy's own connections, which have one credential.
	standings *lru.Cache[uint64, standing]
}

// hostPool holds those of one endpoint.
type hostPool struct {
	dialer    *dialer
	config    *tls.Config
	http1Only bool
	// upgrades speaks HTTP/1.1 on a new connection each time, so net/http never replays an exec.
	upgrades *http.Transport

	mu    sync.Mutex
	lanes map[laneKey]*lane
}

// lane is connections that only one kind of request uses. It is made when the first comes.
type lane struct {
	transport *http.Transport
	spacer    *spacer
}

type laneKey struct {
	standing standing
	// isNarrow is for kube.NarrowWindow, since HTTP/2 has one size of window for a whole connection.
	isNarrow bool
}

// standing is what the server last made of a consumer's credential. An API server ends the connection after
// a 401, so credentials that may get one are kept from the connections of those that won't.
type standing int

const (
	accepted standing = iota
	unproven
	rejected
)

func newPool(d *dialer, config *tls.Config) *pool {
	p := &pool{config: config, byHost: map[string]*hostPool{}, traffic: &d.life.traffic}
	for _, e := range append([]endpoint{*d.endpoint}, d.inPlace...) {
		p.byHost[e.url.Host] = newHostPool(d, &e, config.Clone())
	}
	return p
}

// newConsumerPool is for requests with any credential.
func newConsumerPool(d *dialer, config *tls.Config) *pool {
	p := newPool(d, config)
	p.standings, _ = lru.New[uint64, standing](maxStandings) // fails only for a size below 1
	return p
}

func newHostPool(d *dialer, e *endpoint, config *tls.Config) *hostPool {
	config.VerifyConnection = func(state tls.ConnectionState) error {
		certificate := state.PeerCertificates[0]
		// The handshake with an https forward proxy has the same config.
		isProxy := e.proxy != nil && e.proxy.Scheme == "https" &&
			certificate.VerifyHostname(cmp.Or(e.serverName, e.url.Hostname())) != nil &&
			certificate.VerifyHostname(e.proxy.Hostname()) == nil
		if isProxy {
			return nil
		}
		return d.meet(e, certificate)
	}
	p := &hostPool{dialer: d, config: config, http1Only: e.http1Only, upgrades: newTransport(d, config), lanes: map[laneKey]*lane{}}
	p.upgrades.DisableKeepAlives = true
	return p
}

func (p *hostPool) lane(key laneKey) *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lanes[key] == nil {
		l := &lane{newTransport(p.dialer, p.config), newSpacer(p.dialer)}
		l.transport.DialContext = l.spacer.dial
		l.transport.Protocols.SetHTTP2(!p.http1Only)
		if key.isNarrow {
			l.transport.HTTP2.MaxReceiveBufferPerStream = kube.NarrowWindow
		}
		p.lanes[key] = l
	}
	return p.lanes[key]
}

func (p *hostPool) closeIdle() {
	p.mu.Lock()
	lanes := slices.Collect(maps.Values(p.lanes))
	p.mu.Unlock()
	for _, l := range lanes {
		l.transport.CloseIdleConnections()
	}
}

func newTransport(d *dialer, config *tls.Config) *http.Transport {
	dead := d.deadTimeout
	t := &http.Transport{
		DialContext:         d.dial,
		TLSClientConfig:     config.Clone(),
		TLSHandshakeTimeout: d.connectTime(),
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     idleTimeout,
		Protocols:           new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: dead / 2, PingTimeout: dead / 2, MaxReceiveBufferPerStream: kube.StreamWindow,
			MaxReadFrameSize: maxFrameBytes,
		},
	}
	t.Protocols.SetHTTP1(true)
	if d.endpoint.proxy != nil {
		t.Proxy = http.ProxyURL(d.endpoint.proxy)
	}
	return t
}

func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	host := p.byHost[req.URL.Host]
	if host == nil {
		return refuse(req, fmt.Errorf("WrapTransport sent a request to %s, which is not the cluster", req.URL.Host))
	}
	if len(req.Header["Upgrade"]) > 0 {
		return p.traffic.Send(host.upgrades, req)
	}
	credential := maphash.String(standingSeed, req.Header.Get("Authorization"))
	l := host.lane(laneKey{p.standingOf(credential), kube.HasNarrowWindow(req.Context())})
	resp, err := l.spacer.send(req, func(req *http.Request) (*http.Response, error) {
		return p.traffic.Send(l.transport, req)
	})
	if err == nil {
		p.noteAnswer(credential, resp.StatusCode)
	}
	if err != nil && errors.Is(context.Cause(req.Context()), context.DeadlineExceeded) {
		// If that connection was dead, so are the idle ones, and each would cost as long to find out.
		host.closeIdle()
	}
	return resp, err
}

func (p *pool) standingOf(credential uint64) standing {
	if p.standings == nil {
		return accepted
	}
	if known, ok := p.standings.Get(credential); ok {
		return known
	}
	return unproven
}

func (p *pool) noteAnswer(credential uint64, code int) {
	switch {
	case p.standings == nil:
	case code == http.StatusUnauthorized:
		p.standings.Add(credential, rejected)
	case code < http.StatusInternalServerError && code != http.StatusTooManyRequests: // a gateway may give those
		p.standings.Add(credential, accepted)
	}
}

// retireFor closes the idle connections of a pool that next replaces. Busy ones get
// no new requests, and time out once their last has ended.
func (p *pool) retireFor(next *pool) {
	if p == next {
		return
	}
	for _, host := range p.byHost {
		host.closeIdle()
	}
}
