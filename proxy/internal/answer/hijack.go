package answer

import (
	"net"

	"github.com/watchproxy/watchproxy/internal/traffic"
)

// countedConn is an upgraded connection, whose writes count as the answer's body.
type countedConn struct {
	net.Conn
	wrote func(bytes int)
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.wrote(n)
	return n, err
}

func (c countedConn) CloseWrite() error { return traffic.CloseWrite(c.Conn) }
