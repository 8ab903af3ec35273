package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

const (
	// maxIdleConnections lets a burst through an HTTP/1.1 gateway reuse its connections.
	maxIdleConnections = 256
	idleTimeout        = 90 * time.Second
)

// pool holds the connections that were made with one TLS configuration.
type pool struct {
	config  *tls.Config
	byHost  map[string]*hostPool
	traffic *traffic.Counter
}

// hostPool holds those of one endpoint.
type hostPool struct {
	requests *http.Transport
	// upgrades speaks HTTP/1.1 on a new connection each time, so net/http never replays an exec.
	upgrades *http.Transport
	spacer   *spacer
}

func newPool(d *dialer, config *tls.Config) *pool {
	p := &pool{config: config, byHost: map[string]*hostPool{}, traffic: &d.life.traffic}
	for _, e := range append([]endpoint{*d.endpoint}, d.inPlace...) {
		p.byHost[e.url.Host] = newHostPool(d, &e, config.Clone())
	}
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
	p := &hostPool{requests: newTransport(d, config), upgrades: newTransport(d, config), spacer: newSpacer(d)}
	p.requests.DialContext = p.spacer.dial
	p.requests.Protocols.SetHTTP2(!e.http1Only)
	p.upgrades.DisableKeepAlives = true
	return p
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
	resp, err := host.spacer.send(req, func(req *http.Request) (*http.Response, error) {
		return p.traffic.Send(host.requests, req)
	})
	if err != nil && errors.Is(context.Cause(req.Context()), context.DeadlineExceeded) {
		// If that connection was dead, so are the idle ones, and each would cost as long to find out.
		host.requests.CloseIdleConnections()
	}
	return resp, err
}

// retireFor closes the idle connections of a pool that next replaces. Busy ones get
// no new requests, and time out once their last has ended.
func (p *pool) retireFor(next *pool) {
	if p == next {
		return
	}
	for _, host := range p.byHost {
		host.requests.CloseIdleConnections()
	}
}
