package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"
)

const (
	maxConnectTime = 10 * time.Second
	// maxIdleConnections lets a burst through an HTTP/1.1 gateway reuse its connections.
	maxIdleConnections = 256
	idleTimeout        = 90 * time.Second
)

// pool holds the connections that were made with one TLS configuration.
type pool struct {
	requests *http.Transport
	// upgrades speaks HTTP/1.1 on a new connection each time, so net/http never replays an exec.
	upgrades *http.Transport
}

func (c *Cluster) newPool(config *tls.Config) *pool {
	p := &pool{requests: c.newTransport(config), upgrades: c.newTransport(config)}
	p.requests.Protocols.SetHTTP2(!c.endpoint.http1Only)
	p.upgrades.DisableKeepAlives = true
	return p
}

func (c *Cluster) newTransport(config *tls.Config) *http.Transport {
	dead := c.options.DeadConnectionTimeout
	t := &http.Transport{
		DialContext:         c.dial,
		TLSClientConfig:     config.Clone(),
		TLSHandshakeTimeout: c.connectTime(),
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     idleTimeout,
		Protocols:           new(http.Protocols),
		HTTP2:               &http.HTTP2Config{SendPingTimeout: dead / 2, PingTimeout: dead / 2},
	}
	t.Protocols.SetHTTP1(true)
	if c.endpoint.proxy != nil {
		t.Proxy = http.ProxyURL(c.endpoint.proxy)
	}
	return t
}

func (c *Cluster) connectTime() time.Duration {
	return min(maxConnectTime, c.options.DeadConnectionTimeout)
}

func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	if len(req.Header["Upgrade"]) > 0 {
		return p.upgrades.RoundTrip(req)
	}
	resp, err := p.requests.RoundTrip(req)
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

var errClosed = errors.New("the cluster is no longer served")

func (c *Cluster) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if c.life.Err() != nil {
		return nil, errClosed
	}
	dead := c.options.DeadConnectionTimeout
	dialer := net.Dialer{
		// HTTP/1.1 has no pings, so TCP's probes stand in.
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: dead / 2, Interval: dead / 6, Count: 3},
	}
	ctx, cancel := context.WithTimeout(ctx, c.connectTime())
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	dial := dialer.DialContext
	if c.endpoint.dial != nil {
		dial = c.endpoint.dial
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &ownedConn{Conn: conn, disown: context.AfterFunc(c.life, func() { _ = conn.Close() })}, nil
}

// ownedConn is a connection that ends with its Cluster.
type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// CloseWrite lets an upgraded connection be half-closed.
func (c *ownedConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
