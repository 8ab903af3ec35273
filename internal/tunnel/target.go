package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/mark"
)

// TagPrefix comes before NAMESPACE.SECRET in the user's name of an attached Secret's proxy URL. Clients send that name
// with their CONNECT, and so say which Secret they came from.
const TagPrefix = "watchproxy."

// target is what a client has said of the cluster that it wants.
type target struct {
	client  netip.Addr
	address string
	// The proxy URL of an attached Secret has a tag as its user's name, and a printed one has a mark.
	tag  string
	mark mark.Mark
	// serverName is from the TLS hello. It is empty for an IP address.
	serverName string
}

func targetOf(r *http.Request) target {
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero address is not on loopback
	to := target{client: client.Addr().Unmap(), address: strings.ToLower(r.URL.Host)}
	credentials := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
	user, _, _ := credentials.BasicAuth()
	to.mark, _ = mark.Parse(user)
	if strings.HasPrefix(user, TagPrefix) {
		to.tag = user
	}
	return to
}

// isPlain reports whether the CONNECT named only an address, as one by HTTPS_PROXY does.
func (t target) isPlain() bool { return t.tag == "" && t.mark.IsZero() }

// AddressOf returns the HOST:PORT that a CONNECT for an https URL has.
func AddressOf(server *url.URL) string {
	return strings.ToLower(net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")))
}

// inHello returns what a TLS hello says of the name that its client expects.
func inHello(name string) string {
	if _, err := netip.ParseAddr(name); err == nil {
		return ""
	}
	return strings.ToLower(strings.TrimRight(name, "."))
}

// Tunnel is a connection whose TLS ends in the proxy.
type Tunnel struct {
	listener *Listener
	to       target
	// versions are those of the address's Secrets when it was opened.
	versions string
	// standsIn is set if the client would as well trust the cluster itself.
	standsIn bool
}

type tunnelKey struct{}

// ConnContext is for the http.Server that serves a Listener. It lets Of find a request's tunnel.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	if under, ok := c.(*recorder); ok {
		return context.WithValue(ctx, tunnelKey{}, under.tunnel)
	}
	return ctx
}

// Of returns the tunnel that a request came through, or nil.
func Of(r *http.Request) *Tunnel {
	t, _ := r.Context().Value(tunnelKey{}).(*Tunnel)
	return t
}

// Address is the HOST:PORT that the tunnel was opened to. Unlike the Host header, that has been checked.
func (t *Tunnel) Address() string { return t.to.address }

// Mark says which cluster a printed kubeconfig was made for. It is zero for other clients.
func (t *Tunnel) Mark() mark.Mark { return t.to.mark }

// MayMean reports whether the client may have meant the cluster of this name, as the clusters are now.
func (t *Tunnel) MayMean(name string) bool {
	table := t.listener.options.Clusters.Table()
	c := table.byName[name]
	return slices.Contains(table.meant(t.to), c) && (!t.standsIn || c.isReachedBy(t.to))
}

// PassNext has the client's next tunnels relayed, for a request that only the cluster itself can answer.
// It reports false for a client that trusts only the proxy.
func (t *Tunnel) PassNext() bool {
	if t.standsIn {
		t.listener.setbacks.add(t.to, t.versions)
	}
	return t.standsIn
}
