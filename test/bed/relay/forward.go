package relay

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/test/bed"
)

// ForwardProxy tunnels every CONNECT to one address, whatever it names.
type ForwardProxy struct {
	// URL is for a kubeconfig's proxy-url. A CONNECT without its user and password is refused.
	URL string

	address string
	tunnels atomic.Int32
}

// StartForwardProxy starts one, until the test ends.
func StartForwardProxy(t bed.T, to bed.Endpoint) *ForwardProxy {
	p := &ForwardProxy{address: to.Address()}
	server := httptest.NewServer(http.HandlerFunc(p.tunnel))
	t.Cleanup(server.Close)
	p.URL = strings.Replace(server.URL, "://", "://me:secret@", 1)
	return p
}

// Tunnels counts those that have been opened.
func (p *ForwardProxy) Tunnels() int { return int(p.tunnels.Load()) }

func (p *ForwardProxy) tunnel(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != "Basic bWU6c2VjcmV0" {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	up, err := net.Dial("tcp", p.address)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer up.Close()
	down, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer down.Close()
	p.tunnels.Add(1)
	fmt.Fprint(down, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(up, down)
		_ = up.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(down, up)
}
