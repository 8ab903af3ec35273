package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/traffic"
)

// The first bytes of the TLS records that may answer a hello, and the major version that follows them.
const recordAlert, recordHandshake, tlsMajor = 21, 22, 3

var errNotTLS = errors.New("it does not speak TLS")

// relayBytes is a buffer and a goroutine for each way, and the connection to the server.
const relayBytes = 80 << 10

// Charged is a client's connection whose memory is limited.
type Charged interface {
	// ChargeRelay counts a relay until the connection is closed, or reports false.
	ChargeRelay(size int64) bool
}

func hasRoomToRelay(client *prefixed) bool {
	charged, ok := client.Conn.(Charged)
	return !ok || charged.ChargeRelay(relayBytes)
}

// relayCluster sends a hello on to its cluster, and then all else both ways. A Secret may name any address as its
// server, so nothing more is relayed until that has answered in TLS.
func (l *Listener) relayCluster(ctx context.Context, client *prefixed, hello []byte, to target, table *Table) {
	if !hasRoomToRelay(client) {
		l.logUnreached(to, errNoRoom)
		return
	}
	via, isSure := table.via(to)
	if !isSure {
		l.logUnreached(to, ErrContested)
		return
	}
	server, err := l.dial(ctx, to.address, via)
	if err != nil {
		l.logUnreached(to, err)
		return
	}
	defer func() { _ = server.Close() }()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	start, err := greet(server, hello)
	if err != nil {
		l.logUnreached(to, err)
		return
	}
	join(ctx, client, &prefixed{server, start})
}

// greet returns the start of the server's answer.
func greet(server net.Conn, hello []byte) ([]byte, error) {
	_ = server.SetDeadline(time.Now().Add(dialTimeout)) // if this fails, so does the write
	if _, err := server.Write(hello); err != nil {
		return nil, err
	}
	start := make([]byte, 2)
	if _, err := io.ReadFull(server, start); err != nil {
		return nil, err
	}
	if start[0] != recordHandshake && start[0] != recordAlert || start[1] != tlsMajor {
		return nil, errNotTLS
	}
	return start, server.SetDeadline(time.Time{})
}

// relayOther is a plain forward proxy.
func (l *Listener) relayOther(ctx context.Context, client *prefixed, to target) {
	if !hasRoomToRelay(client) {
		_ = reply(client, errNoRoom, "")
		return
	}
	server, err := l.dial(ctx, to.address, nil)
	if err != nil {
		l.logUnreached(to, err)
		_ = reply(client, errUnreachable, "")
		return
	}
	defer func() { _ = server.Close() }()
	if reply(client, nil, "") == nil {
		join(ctx, client, server)
	}
}

// dial goes by the forward proxy of via, or for nil by that of the environment.
func (l *Listener) dial(ctx context.Context, address string, via *Cluster) (net.Conn, error) {
	if via != nil {
		return dial(ctx, address, via.Proxy, via.CA)
	}
	through, err := l.options.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	if err != nil {
		return nil, errors.New("HTTPS_PROXY is not a URL") // the error would quote its password
	}
	return dial(ctx, address, through, nil)
}

func (l *Listener) logUnreached(to target, err error) {
	l.unreached.Do(func() {
		l.options.Log.Warn().Str("address", to.address).Err(err).Msg("a tunnel can't be passed through")
	})
}

// join copies both ways, until both have ended, one has failed, or ctx ends.
func join(ctx context.Context, a, b net.Conn) {
	cut := func() { _, _ = a.Close(), b.Close() }
	defer context.AfterFunc(ctx, cut)()
	pour := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil || traffic.CloseWrite(to) != nil {
			cut()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pour(a, b) })
	pour(b, a)
	back.Wait()
}

// prefixed is a connection whose first bytes have been read already.
type prefixed struct {
	net.Conn
	first []byte
}

func (c *prefixed) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

func (c *prefixed) NetConn() net.Conn { return c.Conn }

func (c *prefixed) CloseWrite() error { return traffic.CloseWrite(c.Conn) }

// counts has the open relays by their clusters' names.
type counts struct {
	mu     sync.Mutex
	byName map[string]int
}

// add counts one relay, until the result is called.
func (c *counts) add(clusters []*Cluster) (end func()) {
	c.change(clusters, 1)
	return func() { c.change(clusters, -1) }
}

func (c *counts) change(clusters []*Cluster, by int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, each := range clusters {
		if c.byName[each.Name] += by; c.byName[each.Name] == 0 {
			delete(c.byName, each.Name)
		}
	}
}

func (c *counts) get(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byName[name]
}
