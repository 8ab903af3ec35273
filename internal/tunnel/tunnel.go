// Package tunnel is the HTTP proxy for clients that reach a cluster by CONNECT.
//
// It dials nothing, and relays nothing. A tunnel that is accepted becomes a connection to the proxy's own API
// server, whose requests carry the address that the client asked for.
package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/mark"
)

// The reasons for which a tunnel is refused. Go's clients show the text, which is sent in the status line.
var (
	ErrNotServed = errors.New("watchproxy serves no cluster at this address")
	ErrContested = errors.New("watchproxy has clusters with different CAs or proxies at this URL, " +
		"and can't tell which is meant")
)

// replyTimeout bounds the write of one line to a new connection.
const replyTimeout = 10 * time.Second

// Listener is both the handler of CONNECT requests, and the net.Listener that yields their tunnels.
type Listener struct {
	addr  net.Addr
	tls   *tls.Config
	check func(address string) error

	tunnels chan net.Conn
	closed  chan struct{}
	close   func()
}

// NewListener returns a Listener for the CONNECT requests that arrive at addr. It accepts those whose HOST:PORT
// passes check, and ends their TLS with config.
func NewListener(addr net.Addr, config *tls.Config, check func(address string) error) *Listener {
	l := &Listener{addr: addr, tls: config, check: check, tunnels: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

func (l *Listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		w.Header().Set("Allow", http.MethodConnect)
		http.Error(w, "this address of watchproxy takes only CONNECT, to clusters with an https URL",
			http.StatusMethodNotAllowed)
		return
	}
	raw, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "CONNECT needs HTTP/1.1", http.StatusHTTPVersionNotSupported)
		return
	}
	// A client may send the start of its TLS without waiting for the reply.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	c := &conn{Conn: raw, target: target{r.URL.Host, markOf(r)}, early: early}
	refusal := l.check(c.address)
	if err := reply(raw, refusal); err != nil || refusal != nil {
		_ = raw.Close()
		return
	}
	select {
	case l.tunnels <- tls.Server(c, l.tls):
	case <-l.closed:
		_ = raw.Close()
	}
}

func reply(c net.Conn, refusal error) error {
	text := "HTTP/1.1 200 OK\r\n\r\n"
	if refusal != nil {
		code := http.StatusForbidden
		if errors.Is(refusal, ErrContested) {
			code = http.StatusConflict
		}
		text = fmt.Sprintf("HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", code, refusal)
	}
	_ = c.SetWriteDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the write
	_, err := io.WriteString(c, text)
	return errors.Join(err, c.SetDeadline(time.Time{}))
}

// Accept returns the next tunnel, as a *tls.Conn before its handshake.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.tunnels:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close ends Accept. Tunnels that it has returned stay open.
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr is where the CONNECT requests arrive.
func (l *Listener) Addr() net.Addr { return l.addr }

// markOf reads the mark that a printed proxy-url has as its user's name.
func markOf(r *http.Request) mark.Mark {
	credentials := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
	user, _, _ := credentials.BasicAuth()
	m, _ := mark.Parse(user)
	return m
}

// target is what a CONNECT asked for.
type target struct {
	address string
	mark    mark.Mark
}

// conn is a tunnel, under its TLS.
type conn struct {
	net.Conn
	target
	early []byte
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

type targetKey struct{}

// ConnContext is for the http.Server that serves a Listener. It lets Address find a request's tunnel.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	if tunnel, ok := c.(*conn); ok {
		return context.WithValue(ctx, targetKey{}, tunnel.target)
	}
	return ctx
}

// Address returns the HOST:PORT that a request's tunnel was opened to, or "" if it came through none.
// Unlike the Host header, that has been checked.
func Address(r *http.Request) string {
	t, _ := r.Context().Value(targetKey{}).(target)
	return t.address
}

// Mark says which cluster a request's tunnel was meant for. It is zero if the CONNECT named only an address.
func Mark(r *http.Request) mark.Mark {
	t, _ := r.Context().Value(targetKey{}).(target)
	return t.mark
}
