// Package tunnel is the HTTP proxy for clients that reach a cluster by CONNECT.
//
// A tunnel whose client trusts the proxy becomes a connection to the proxy's own API server. Any other tunnel to a
// served cluster is relayed unread, so no edit of a Secret can cut its cluster off. Table.plan chooses between them.
// The package dials only a served cluster's address, and relays only TLS to it, unless Scope.Others is set.
package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/watchproxy/watchproxy/status"
)

// The reasons for which a tunnel is refused. Go's clients show the text, which is sent in the status line.
var (
	ErrNotServed = errors.New("watchproxy serves no cluster at this address")
	ErrContested = errors.New("watchproxy has clusters with different CAs or proxies at this URL, " +
		"and can't tell which is meant")
	errUnreachable = errors.New("watchproxy can't reach this address; its log says why")
	errNoRoom      = errors.New("watchproxy's memory for tunnels is full: keep fewer open, or raise its memory limit")
)

// FollowedHeader is in the answer to a CONNECT whose tag names a Secret that the proxy follows.
const FollowedHeader = "X-Watchproxy-Follows-Secret"

// replyTimeout bounds the write of one line to a new connection.
const replyTimeout = 10 * time.Second

// Clusters says what is served. Its methods must be safe for concurrent use.
type Clusters interface {
	Table() *Table
	// CatchUp waits a moment at most, until Table has each edit to an address's Secrets that a client may have seen.
	CatchUp(ctx context.Context, address string)
	// CheckTunnel returns ErrContested for an address none of whose URLs has a sure cluster.
	CheckTunnel(address string) error
}

// Options describe a Listener. All but Log must be set.
type Options struct {
	Addr     net.Addr
	Clusters Clusters
	// TLS has the proxy's own certificate, by GetCertificate.
	TLS              *tls.Config
	HandshakeTimeout time.Duration
	// Wrap is put under the TLS that ends here.
	Wrap func(net.Conn) net.Conn
	// Proxy returns the forward proxy of the process's environment for a request, or nil.
	Proxy func(*http.Request) (*url.URL, error)
	Log   zerolog.Logger
}

// Listener is both the handler of CONNECT requests, and the net.Listener that yields the tunnels whose TLS ends here.
// A tunnel that is relayed stays with its handler, and ends with its request's context.
type Listener struct {
	options  Options
	setbacks *setbacks
	relayed  counts
	// unreached keeps a client that dials in a loop from filling the log.
	unreached rate.Sometimes

	tunnels chan net.Conn
	closed  chan struct{}
	close   func()
}

// NewListener starts nothing.
func NewListener(options Options) *Listener {
	l := &Listener{options: options, setbacks: newSetbacks(), tunnels: make(chan net.Conn), closed: make(chan struct{})}
	l.relayed.byName, l.unreached.Interval = map[string]int{}, time.Second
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
	secured := l.serve(r.Context(), &prefixed{raw, early}, targetOf(r))
	if secured == nil {
		_ = raw.Close()
		return
	}
	select {
	case l.tunnels <- secured:
	case <-l.closed:
		_ = raw.Close()
	}
}

// serve answers a CONNECT. It returns the tunnel if its TLS ends here, and otherwise nil once it is over.
func (l *Listener) serve(ctx context.Context, client *prefixed, to target) net.Conn {
	l.options.Clusters.CatchUp(ctx, to.address)
	table := l.options.Clusters.Table()
	meant := table.meant(to)
	switch {
	case len(meant) == 0 && table.Others && to.isPlain() && to.client.IsLoopback():
		l.relayOther(ctx, client, to)
	case len(meant) == 0:
		_ = reply(client, ErrNotServed, "")
	case !table.mayPass(to, meant) && errors.Is(l.options.Clusters.CheckTunnel(to.address), ErrContested):
		_ = reply(client, ErrContested, "")
	case reply(client, nil, followedLine(to, meant)) == nil:
		return l.open(ctx, client, to, table)
	}
	return nil
}

func followedLine(to target, meant []*Cluster) string {
	if to.tag == "" || meant[0].Secret == "" {
		return ""
	}
	return FollowedHeader + ": true\r\n"
}

func reply(c net.Conn, refusal error, headers string) error {
	text := "HTTP/1.1 200 OK\r\n" + headers + "\r\n"
	if refusal != nil {
		codes := map[error]int{
			ErrNotServed: http.StatusForbidden, ErrContested: http.StatusConflict, errUnreachable: http.StatusBadGateway,
			errNoRoom: http.StatusTooManyRequests,
		}
		text = fmt.Sprintf("HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", codes[refusal], refusal)
	}
	_ = c.SetWriteDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the write
	_, err := io.WriteString(c, text)
	return errors.Join(err, c.SetDeadline(time.Time{}))
}

// PassedThrough says why connections to the cluster of this name are relayed. It is nil if they are not.
func (l *Listener) PassedThrough(name string) *status.PassedThrough {
	table := l.options.Clusters.Table()
	c := table.byName[name]
	if c == nil {
		return nil
	}
	passed := table.whyPassed(c)
	passed.Connections = l.relayed.get(name)
	if passed.Reason == "" && c.isAttached() && (passed.Connections > 0 || l.setbacks.holdFor(c.Address, table)) {
		passed.Reason = status.PassClient
		passed.Detail = "a client connected before the cluster was attached, refused the proxy's certificate, " +
			"or has a client certificate that the proxy lacks. Attach its Secret too, or restart it"
	}
	if passed.Reason == "" {
		return nil
	}
	return &passed
}

// Accept returns the next tunnel whose TLS ends here, as a *tls.Conn.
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
func (l *Listener) Addr() net.Addr { return l.options.Addr }
