package proxy

import (
	"context"
	"crypto/tls"
	"math/bits"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/budget"
)

const (
	// connectionBytes is TLS, HTTP/2, their goroutines, and their buffers for frames and writes of the narrow size.
	connectionBytes = 32 << 10
	// A connection keeps a buffer as large as its largest write, so it gets larger writes only if there is room.
	narrowWrite, widestWrite = 8 << 10, 256 << 10
	// maxFrameBytes is the least that HTTP/2 allows. A connection keeps a buffer of the largest frame that it has read.
	maxFrameBytes = 16 << 10
)

// ConfigureServer has a server's connections count in Settings.MaxRequestBytes, and bounds what each buffers.
// Call it once the server's own fields are set, and before it serves.
func (p *Proxy) ConfigureServer(server *http.Server) {
	if server.HTTP2 == nil {
		server.HTTP2 = &http.HTTP2Config{}
	}
	h2 := server.HTTP2
	h2.MaxReadFrameSize, h2.MaxReceiveBufferPerStream = maxFrameBytes, smallBodyBytes
	// Bodies that wait for room must not use up the window that a Lease on their connection needs.
	h2.MaxReceiveBufferPerConnection = smallBodyBytes * (max(h2.MaxConcurrentStreams, 1000) + 1)

	var open sync.Map
	ownContext, ownState := server.ConnContext, server.ConnState
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if ownContext != nil {
			ctx = ownContext(ctx, conn)
		}
		c := p.common.openConnection(conn)
		open.Store(conn, c)
		return context.WithValue(ctx, connectionKey{}, c)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked { // an upgrade's request is charged for it
			if c, ok := open.LoadAndDelete(conn); ok {
				c.(*connection).close()
			}
		}
		if ownState != nil {
			ownState(conn, state)
		}
	}
}

// EndStalled cuts off the requests whose consumers have read nothing for two seconds, and returns their number.
// It is for a process that is near its memory limit: such a request may keep objects that the cache has let go.
func (p *Proxy) EndStalled() int { return p.common.memory.Open.EndStalled() }

type connectionKey struct{}

// connection is a consumer's connection. It is charged to the first user who is known to have sent a request on it.
type connection struct {
	conn    net.Conn
	part    *budget.Part
	isOwned atomic.Bool
	// requests counts those that are open, and writes those of them that MayEnd is false for.
	requests, writes atomic.Int32

	// mu guards buffers, and changes of width.
	mu      sync.Mutex
	buffers *budget.Hold
	width   atomic.Int64
}

// openConnection closes a connection for which there is no room.
func (c *common) openConnection(conn net.Conn) *connection {
	accepted := &connection{conn: conn, buffers: c.memory.Lasting.NewHold()}
	accepted.width.Store(narrowWrite)
	accepted.part = c.memory.Open.NewPart(budget.User{Name: conn.RemoteAddr().String(), Unproven: true}, accepted)
	if !accepted.part.Take(connectionBytes) {
		accepted.End()
	}
	return accepted
}

// connectionOf returns nil unless the server was configured.
func connectionOf(ctx context.Context) *connection {
	c, _ := ctx.Value(connectionKey{}).(*connection)
	return c
}

func (c *connection) MayEnd() bool    { return c.writes.Load() == 0 }
func (c *connection) IsStalled() bool { return false }

func (c *connection) End() {
	conn := c.conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn() // closing TLS writes, and so may block
	}
	_ = conn.Close()
}

func (c *connection) belongTo(user budget.User) {
	if c != nil && !user.Unproven && c.isOwned.CompareAndSwap(false, true) {
		c.part.Move(budget.User{Name: user.Name})
	}
}

// maxWrite returns how much of a write may be made in one piece.
func (c *connection) maxWrite(size int) int {
	want := min(widestWrite, int64(1)<<bits.Len(uint(size-1)))
	if c.width.Load() < want {
		c.mu.Lock()
		defer c.mu.Unlock()
		// The frame is in one buffer, and its TLS records in another.
		if more := want - c.width.Load(); more > 0 && c.buffers != nil && c.buffers.Take(2*more) {
			c.width.Store(want)
		}
	}
	return int(c.width.Load())
}

func (c *connection) close() {
	c.part.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buffers.Close()
	c.buffers = nil
}
