package proxy

import (
	"syscall"
	"time"
)

// minUnread is longer than a busy consumer, or a lost packet, keeps a connection waiting.
const minUnread = time.Second

// unreadFor is how long the consumer has taken nothing of what waits for it, or zero. Any goroutine may call it.
//
// The kernel accepts megabytes for a peer that doesn't read, so it knows long before a write blocks.
// What the consumer's own HTTP/2 library has taken in for it can't be known.
func (x *exchange) unreadFor() time.Duration {
	unread := x.w.BlockedFor()
	if x.charge.conn != nil {
		unread = max(unread, x.charge.conn.unsentFor())
	}
	if unread < minUnread {
		return 0
	}
	return unread
}

func (c *connection) unsentFor() (waited time.Duration) {
	if socket := layerOf[syscall.Conn](c.Conn); socket != nil {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { waited = socketUnsentFor(fd) }) // it fails for one that is closed
		}
	}
	return waited
}
