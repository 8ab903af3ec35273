package cluster

import (
	"context"
	"crypto/x509"
	"net"
	"time"

	"github.com/watchproxy/watchproxy/internal/traffic"
)

// maxConnectTime bounds a dial, and then the TLS handshake.
const maxConnectTime = 10 * time.Second

// dialer opens connections to a cluster's endpoints. They notice a dead peer, and end with the Cluster.
type dialer struct {
	endpoint *endpoint
	// inPlace differ from endpoint only in their addresses, and get its requests if there are any.
	inPlace []endpoint
	// meet is shown the certificate at the end of each handshake, and may fail it.
	meet        func(*endpoint, *x509.Certificate) error
	life        *lifetime
	deadTimeout time.Duration
}

// connectTime is no longer than an open connection gets: one that is never made is dead too.
func (d *dialer) connectTime() time.Duration { return min(maxConnectTime, d.deadTimeout) }

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if d.life.Context().Err() != nil {
		return nil, errClosed
	}
	dead := d.deadTimeout
	tcp := net.Dialer{
		// HTTP/1.1 has no pings, so TCP's probes stand in.
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: dead / 2, Interval: dead / 6, Count: 3},
	}
	ctx, cancel := context.WithTimeout(ctx, d.connectTime())
	defer cancel()
	defer context.AfterFunc(d.life.Context(), cancel)()
	dial := tcp.DialContext
	if d.endpoint.dial != nil {
		dial = d.endpoint.dial
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &ownedConn{Conn: conn, disown: context.AfterFunc(d.life.Context(), func() { _ = conn.Close() })}, nil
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
func (c *ownedConn) CloseWrite() error { return traffic.CloseWrite(c.Conn) }
