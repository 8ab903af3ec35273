package proxy

import (
	"context"
	"math/bits"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

const (
	// connectionBytes is TLS, HTTP/2, their goroutines, and their buffers for frames and writes of the narrow size.
	connectionBytes = 32 << 10
	// A connection keeps a buffer as large as its largest write, so it gets larger writes only if there is room.
	narrowWrite, widestWrite = 8 << 10, 256 << 10
	// maxFrameBytes is the least that HTTP/2 allows. A connection keeps a buffer of the largest frame that it has read.
	maxFrameBytes = 16 << 10
)

// Listener has each connection count in Settings.MaxRequestBytes until it is closed, with whatever it has sent that
// is no request yet. Put it under TLS, and give the server to ConfigureServer.
func (p *Proxy) Listener(l net.Listener) net.Listener { return listener{l, p.common} }

type listener struct {
	net.Listener
	common *common
}

// Accept closes the connections for which there is no room.
func (l listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := l.common.openConnection(accepted); c != nil {
			return c, nil
		}
	}
}

// ConfigureServer bounds what each connection buffers, and has those of a Listener charged to their users.
// Call it once the server's own fields are set, and before it serves.
func (p *Proxy) ConfigureServer(server *http.Server) {
	if server.HTTP2 == nil {
		server.HTTP2 = &http.HTTP2Config{}
	}
	h2 := server.HTTP2
	h2.MaxReadFrameSize, h2.MaxReceiveBufferPerStream = maxFrameBytes, smallBodyBytes
	// Bodies that wait for room must not use up the window that a Lease on their connection needs.
	h2.MaxReceiveBufferPerConnection = smallBodyBytes * (max(h2.MaxConcurrentStreams, 1000) + 1)

	ownContext := server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if ownContext != nil {
			ctx = ownContext(ctx, conn)
		}
		return context.WithValue(ctx, connectionKey{}, layerOf[*connection](conn))
	}
}

// layerOf finds a T through TLS, and through whatever else has its NetConn method. With none it returns the zero T.
func layerOf[T any](conn net.Conn) T {
	for {
		layer, found := conn.(T)
		outer, wraps := conn.(interface{ NetConn() net.Conn })
		if found || !wraps {
			return layer
		}
		conn = outer.NetConn()
	}
}

// EndStalled cuts off the requests whose consumers have read nothing for two seconds, and returns their number.
// It is for a process that is near its memory limit: such a request may keep objects that the cache has let go.
func (p *Proxy) EndStalled() int { return p.common.memory.Open.EndStalled() }

type connectionKey struct{}

// connection is a consumer's connection. It is charged to the first user who is known to have sent a request on it.
type connection struct {
	net.Conn
	head    head
	part    *budget.Part
	isOwned atomic.Bool
	// requests counts those that are open, and writes those of them that MayEnd is false for.
	requests, writes atomic.Int32

	// mu guards buffers, and changes of width.
	mu      sync.Mutex
	buffers *budget.Hold
	width   atomic.Int64
}

// openConnection closes a connection for which there is no room, and returns nil.
func (c *common) openConnection(conn net.Conn) *connection {
	accepted := &connection{Conn: conn, buffers: c.memory.Lasting.NewHold()}
	accepted.width.Store(narrowWrite)
	stranger := budget.User{Name: conn.RemoteAddr().String(), Unproven: true}
	accepted.part = c.memory.Open.NewPart(stranger, accepted)
	accepted.head.part, accepted.head.changed = c.memory.Open.NewPart(stranger, accepted), make(chan struct{}, 1)
	if !accepted.part.Take(connectionBytes) {
		accepted.End()
		return nil
	}
	return accepted
}

// connectionOf returns nil unless the server was configured, and serves a Listener.
func connectionOf(ctx context.Context) *connection {
	c, _ := ctx.Value(connectionKey{}).(*connection)
	return c
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n <= controlBytes && c.requests.Load() > 0 {
		// HTTP/2 allows no other frame amid a request's headers. Over hours these would add up.
		c.head.reset()
	} else if refusal := c.head.add(n); refusal != nil {
		c.End()
		return 0, refusal
	}
	return n, err
}

// begin notes a request, whose own charge takes the place of the head's.
func (c *connection) begin(maySendMore bool) {
	c.requests.Add(1)
	if maySendMore {
		c.head.bodies.Add(1)
	}
	c.head.reset()
}

func (c *connection) end(maySendMore bool) {
	if c.requests.Add(-1) == 0 {
		c.head.reset() // of the window updates that came together
	}
	if maySendMore {
		c.head.bodies.Add(-1)
	}
}

// ChargeRelay implements tunnel.Charged. Nobody can tell who is in a relayed tunnel, so its client's address is its user.
func (c *connection) ChargeRelay(size int64) bool {
	c.head.bodies.Add(1)
	c.head.reset()
	host, _, _ := net.SplitHostPort(c.RemoteAddr().String())
	// Taken anew, since the growth of a part may use the room that is kept for modest users.
	c.part.Free(connectionBytes)
	c.part.Move(budget.User{Name: host, Lane: "relays"})
	return c.part.Take(connectionBytes + size)
}

func (c *connection) MayEnd() bool    { return c.writes.Load() == 0 }
func (c *connection) IsStalled() bool { return false }

// End closes only the socket, and the server then calls Close.
func (c *connection) End() {
	c.head.end()
	_ = c.Conn.Close()
}

func (c *connection) CloseWrite() error { return traffic.CloseWrite(c.Conn) }

func (c *connection) belongTo(user budget.User) {
	if c != nil && !user.Unproven && c.isOwned.CompareAndSwap(false, true) {
		c.part.Move(budget.User{Name: user.Name})
		// In a lane of its own, a user who is past their share can still send a Lease's renewal.
		c.head.part.Move(budget.User{Name: user.Name, Lane: "headers"})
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

func (c *connection) Close() error {
	c.part.Close()
	c.head.part.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffers != nil {
		c.buffers.Close()
		c.buffers = nil
	}
	return c.Conn.Close()
}
