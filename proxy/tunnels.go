package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
)

// urlTable finds a cluster by its own URL, for requests that come through a tunnel. It has the claims on each
// HOST:PORT, the oldest first, so that a newcomer takes no request from a cluster that is served.
// It is replaced whole, and never changed.
type urlTable map[string][]urlClaim

type urlClaim struct {
	backend *backend
	// path is the escaped path of the cluster's URL, with no trailing slash.
	path string
}

// credentials is 1 if the proxy has one for the cluster, and else 0.
func (c urlClaim) credentials() int {
	if c.backend.Cluster.HasCredential() {
		return 1
	}
	return 0
}

func (c urlClaim) covers(path string) bool {
	rest, under := strings.CutPrefix(path, c.path)
	return under && (rest == "" || rest[0] == '/')
}

// contests reports whether two claims on one address cover the same path, and lead to it in different ways.
func (c urlClaim) contests(other urlClaim) bool {
	return (c.covers(other.path) || other.covers(c.path)) && !c.backend.Cluster.SameRoute(other.backend.Cluster)
}

// next returns the table of these backends. Of those that arrive together, the longer path comes first,
// and then one with a credential, since only that can share watches.
func (t urlTable) next(backends map[string]*backend) urlTable {
	next := urlTable{}
	for _, b := range backends {
		if b.Cluster == nil {
			continue
		}
		server, err := url.Parse(b.Cluster.Server())
		if err == nil && server.Scheme == "https" {
			address := canonicalAddress(net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")))
			next[address] = append(next[address], urlClaim{b, server.EscapedPath()})
		}
	}
	for address, claims := range next {
		rank := func(c urlClaim) int {
			i := slices.IndexFunc(t[address], func(old urlClaim) bool {
				return old.backend.Name == c.backend.Name && old.path == c.path
			})
			if i < 0 {
				return len(t[address])
			}
			return i
		}
		slices.SortFunc(claims, func(a, b urlClaim) int {
			return cmp.Or(rank(a)-rank(b), len(b.path)-len(a.path), b.credentials()-a.credentials(),
				cmp.Compare(a.backend.Name, b.backend.Name))
		})
	}
	return next
}

func canonicalAddress(address string) string { return strings.ToLower(address) }

// claimsOn returns the clusters whose URLs cover a path. It fails unless they all lead to the same server:
// a guess would send one cluster's tokens and writes to another.
func (t urlTable) claimsOn(address, path string) ([]urlClaim, error) {
	var covering []urlClaim
	for _, c := range t[canonicalAddress(address)] {
		if !c.covers(path) {
			continue
		}
		if len(covering) > 0 && c.contests(covering[0]) {
			return nil, tunnel.ErrContested
		}
		covering = append(covering, c)
	}
	if len(covering) == 0 {
		return nil, tunnel.ErrNotServed
	}
	return covering, nil
}

// CheckTunnel returns nil if a cluster's own URL has this HOST:PORT, and no other cluster contests that URL.
// The watchproxy command asks it before it accepts a CONNECT.
func (p *Proxy) CheckTunnel(address string) error {
	table, err := *p.urls.Load(), tunnel.ErrNotServed
	for _, c := range table[canonicalAddress(address)] {
		_, err = table.claimsOn(address, c.path)
		if err == nil {
			break
		}
	}
	return err
}

// CheckURLs returns an error that names the clusters of each URL that CheckTunnel refuses as contested.
func (p *Proxy) CheckURLs() error {
	var errs []error
	table := *p.urls.Load()
	for _, address := range slices.Sorted(maps.Keys(table)) {
		claims := table[address]
		for i, c := range claims {
			if j := slices.IndexFunc(claims[:i], c.contests); j >= 0 {
				errs = append(errs, fmt.Errorf("CONNECT to %s is refused, because clusters %q and %q have that URL "+
					"with different CAs, proxies or TLS names: make those the same, or remove one cluster",
					address+max(c.path, claims[j].path), claims[j].backend.Name, c.backend.Name))
			}
		}
	}
	return errors.Join(errs...)
}

// routeTunnels serves a request that came through a tunnel at its cluster's own URL, and gives byName the others.
func (p *Proxy) routeTunnels(byName http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		address := tunnel.Address(r)
		if address == "" {
			byName.ServeHTTP(w, r)
			return
		}
		path := route.PathAsSent(r)
		claims, err := p.urls.Load().claimsOn(address, path)
		if err != nil {
			p.refuseURL(w, path, err)
			return
		}
		c := choose(claims, r)
		to := route.Route[backend]{Cluster: c.backend, Root: c.path, Path: cmp.Or(path[len(c.path):], "/"), Mark: tunnel.Mark(r)}
		frontend{p.common}.serve(w, r, to)
	})
}

// choose picks among several names for one URL: the one that the request's credential is for, or else one that its
// tunnel was meant for, or else the oldest. Where a gateway routes by token, any of them serves any token rightly,
// since nothing is shared behind one.
func choose(claims []urlClaim, r *http.Request) urlClaim {
	if len(claims) == 1 {
		return claims[0]
	}
	i := slices.IndexFunc(claims, func(c urlClaim) bool { return c.backend.identifier.Recognizes(r) })
	if i < 0 {
		i = slices.IndexFunc(claims, func(c urlClaim) bool { return c.backend.Cluster.Resembles(tunnel.Mark(r)) })
	}
	return claims[max(i, 0)]
}

// refuseURL answers 503 and not 404, for the reason that refuseUnknownCluster gives.
func (p *Proxy) refuseURL(writer http.ResponseWriter, path string, err error) {
	message := "watchproxy serves no cluster at this URL"
	if errors.Is(err, tunnel.ErrContested) {
		message = err.Error()
	}
	w := answer.NewWriter(writer, answer.Options{
		Path: path, StallTimeout: p.common.Settings.StalledConsumerTimeout, OnHeader: func(answer.Outcome) {},
	})
	defer w.Close()
	w.Refuse(source.UnknownCluster,
		answer.NewStatus(http.StatusServiceUnavailable, message+"; `watchproxy status` lists its clusters"))
}
