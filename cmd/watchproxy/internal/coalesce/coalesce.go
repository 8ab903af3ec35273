// Package coalesce joins the TLS records of one large answer, and the reads of its window updates, into few system calls.
//
// crypto/tls writes each record by itself, and a record holds 16 KiB. One of the full size is nearly always followed
// at once by another. So it is held until a shorter one ends the write, or for a moment if none does.
//
// A Go client that decompresses as it reads sends an HTTP/2 window update for every 4 KiB. To wake for each would
// cost more than the answer did. So after one of them the next read waits a moment, and takes all that have come.
package coalesce

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullRecord is the most plain bytes that a record holds. With its header and tag it is a little longer.
	fullRecord = 16 << 10
	// maxHeld bounds what a consumer that has stopped reading costs.
	maxHeld  = 4 * (fullRecord + 256)
	holdTime = time.Millisecond
	// maxUpdateRecord holds the window updates of a stream and of its connection.
	maxUpdateRecord = 64
	// largeAnswer is a number of full records. After fewer, a read that waits would mostly delay the next request.
	largeAnswer = 4
	// updateTime is how long a client may go on reading what the sockets and its windows hold.
	updateTime = 250 * time.Millisecond
)

var buffers = sync.Pool{New: func() any { return new([maxHeld]byte) }}

// Listener accepts connections for TLS to run on.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Conn(accepted), nil
}

// Conn is for a connection that came some other way.
func Conn(c net.Conn) net.Conn { return &conn{Conn: c} }

// conn needs no Close of its own: TLS ends with a short record, which takes all that is held with it.
type conn struct {
	net.Conn
	// fulls counts the full records since the last read that may have been a request.
	// lastLarge is when they last came to a largeAnswer, in Unix nanoseconds.
	fulls, lastLarge atomic.Int64
	// readAt is when the next read may begin. TLS makes one at a time.
	readAt time.Time

	mu sync.Mutex
	// held is nil, or the start of one of the buffers.
	held  []byte
	timer *time.Timer
	// err is that of a write which had been reported as done.
	err error
}

// NetConn returns the connection below, as that of a tls.Conn does.
func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) Read(p []byte) (int, error) {
	if !c.readAt.IsZero() {
		time.Sleep(time.Until(c.readAt))
		c.readAt = time.Time{}
	}
	n, err := c.Conn.Read(p)
	if n > maxUpdateRecord {
		c.fulls.Store(0)
	} else if n > 0 && time.Since(time.Unix(0, c.lastLarge.Load())) < updateTime {
		c.readAt = time.Now().Add(holdTime)
	}
	return n, err
}

func (c *conn) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held)+len(record) > maxHeld {
		c.flushLocked()
	}
	isFull := len(record) >= fullRecord && len(record) <= maxHeld
	if isFull && c.fulls.Add(1) >= largeAnswer {
		c.lastLarge.Store(time.Now().UnixNano())
	}
	switch {
	case c.err != nil:
		return 0, c.err
	case c.held == nil && !isFull:
		return c.Conn.Write(record)
	case c.held == nil:
		c.beginLocked()
	}
	c.held = append(c.held, record...)
	if !isFull {
		c.flushLocked()
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(record), nil
}

func (c *conn) beginLocked() {
	c.held = buffers.Get().(*[maxHeld]byte)[:0]
	if c.timer != nil {
		c.timer.Reset(holdTime)
		return
	}
	c.timer = time.AfterFunc(holdTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flushLocked()
	})
}

func (c *conn) flushLocked() {
	if c.held == nil {
		return
	}
	c.timer.Stop()
	_, c.err = c.Conn.Write(c.held)
	buffers.Put((*[maxHeld]byte)(c.held[:maxHeld]))
	c.held = nil
}
