package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
)

// urlTable finds a cluster by its own URL, for requests that come through a tunnel. It has the claims on each
// HOST:PORT. It is replaced whole, and never changed.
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

// newURLTable orders claims by nothing but what they are, so that every replica chooses alike: the longer path comes
// first, and then one with a credential, since only that can share watches.
func newURLTable(backends map[string]*backend) urlTable {
	table := urlTable{}
	for _, b := range backends {
		if b.Cluster == nil {
			continue
		}
		server, err := url.Parse(b.Cluster.Server())
		if err == nil && server.Scheme == "https" {
			address := tunnel.AddressOf(server)
			table[address] = append(table[address], urlClaim{b, server.EscapedPath()})
		}
	}
	for _, claims := range table {
		slices.SortFunc(claims, func(a, b urlClaim) int {
			return cmp.Or(len(b.path)-len(a.path), b.credentials()-a.credentials(), cmp.Compare(a.backend.Name, b.backend.Name))
		})
	}
	return table
}

// claimsOn returns the claims whose URLs cover a path. It fails unless they all lead to the same server:
// a guess would send one cluster's tokens and writes to another.
func claimsOn(claims []urlClaim, path string) ([]urlClaim, error) {
	var covering []urlClaim
	for _, c := range claims {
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
func (p *Proxy) CheckTunnel(address string) error {
	claims, err := (*p.urls.Load())[strings.ToLower(address)], tunnel.ErrNotServed
	for _, c := range claims {
		_, err = claimsOn(claims, c.path)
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
		through := tunnel.Of(r)
		if through == nil {
			byName.ServeHTTP(w, r)
			return
		}
		path := route.PathAsSent(r)
		meant := slices.DeleteFunc(slices.Clone((*p.urls.Load())[through.Address()]), func(c urlClaim) bool {
			return !through.MayMean(c.backend.Name)
		})
		claims, err := claimsOn(meant, path)
		var c urlClaim
		if err == nil {
			c = choose(claims, r, through.Mark())
		}
		switch {
		case (err != nil || !c.backend.identifier.CanCarry(r)) && through.PassNext():
			// On 503 with Retry-After client-go sends any request again, and then it needs a new connection.
			w.Header().Set("Connection", "close")
			w.Header().Set("Retry-After", "1")
			p.refuseURL(w, path, "watchproxy can't serve this request, and passes the next connection through to the cluster")
		case errors.Is(err, tunnel.ErrContested):
			p.refuseURL(w, path, err.Error())
		case err != nil:
			p.refuseURL(w, path, "watchproxy serves no cluster at this URL")
		default:
			to := route.Route[backend]{Cluster: c.backend, Root: c.path, Path: cmp.Or(path[len(c.path):], "/"), Mark: through.Mark()}
			frontend{p.common}.serve(w, r, to)
		}
	})
}

// choose picks among several names for one URL: the one that the request's credential is for, or else one that its
// mark was made for, or else the first. Where a gateway routes by token, any of them serves any token rightly,
// since nothing is shared behind one.
func choose(claims []urlClaim, r *http.Request, printed mark.Mark) urlClaim {
	if len(claims) == 1 {
		return claims[0]
	}
	for _, fits := range []func(urlClaim) bool{
		func(c urlClaim) bool { return c.backend.identifier.Recognizes(r) },
		func(c urlClaim) bool { return c.backend.Cluster.IsFromSecretOf(printed) },
		func(c urlClaim) bool { return c.backend.Cluster.Resembles(printed) },
	} {
		if i := slices.IndexFunc(claims, fits); i >= 0 {
			return claims[i]
		}
	}
	return claims[0]
}

// refuseURL answers 503 and not 404, for the reason that refuseUnknownCluster gives.
func (p *Proxy) refuseURL(writer http.ResponseWriter, path, message string) {
	w := answer.NewWriter(writer, answer.Options{
		Path: path, StallTimeout: p.common.Settings.StalledConsumerTimeout, OnHeader: func(answer.Outcome) {},
	})
	defer w.Close()
	w.Refuse(source.UnknownCluster,
		answer.NewStatus(http.StatusServiceUnavailable, message+"; `watchproxy status clusters` lists them"))
}
