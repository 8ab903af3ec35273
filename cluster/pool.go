package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

const (
	// maxIdleConnections lets a burst through an HTTP/1.1 gateway reuse its connections.
	maxIdleConnections = 256
	idleTimeout        = 90 * time.Second
)

// pool holds the connections that were made with one TLS configuration.
type pool struct {
	requests *http.Transport
	// upgrades speaks HTTP/1.1 on a new connection each time, so net/http never replays an exec.
	upgrades *http.Transport
	traffic  *traffic.Counter
	spacer   *spacer
}

func newPool(d *dialer, config *tls.Config) *pool {
	p := &pool{requests: newTransport(d, config), upgrades: newTransport(d, config), traffic: &d.life.traffic}
	p.spacer = newSpacer(d)
	p.requests.DialContext = p.spacer.dial
	p.requests.Protocols.SetHTTP2(!d.endpoint.http1Only)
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
			SendPingTimeout: dead / 2, PingTimeout: dead / 2, MaxReceiveBufferPerStream: kubeclient.StreamWindow,
		},
	}
	t.Protocols.SetHTTP1(true)
	if d.endpoint.proxy != nil {
		t.Proxy = http.ProxyURL(d.endpoint.proxy)
	}
	return t
}

func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	if len(req.Header["Upgrade"]) > 0 {
		return p.traffic.Send(p.upgrades, req)
	}
	resp, err := p.spacer.send(req, func(req *http.Request) (*http.Response, error) {
		return p.traffic.Send(p.requests, req)
	})
	if err != nil && errors.Is(context.Cause(req.Context()), context.DeadlineExceeded) {
		// If that connection was dead, so are the idle ones, and each would cost as long to find out.
		p.requests.CloseIdleConnections()
	}
	return resp, err
}

// retireFor closes the idle connections of a pool that next replaces. Busy ones get
// no new requests, and time out once their last has ended.
func (p *pool) retireFor(next *pool) {
	if p != next {
		p.requests.CloseIdleConnections()
	}
}
