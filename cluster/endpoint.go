package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/mark"
)

// endpoint is all that decides which server answers: a gateway may route by TLS name,
// and one private address may be another cluster behind each forward proxy.
type endpoint struct {
	url url.URL // no userinfo, query or trailing slash
	// query is never sent. People add one to tell apart clusters that share a URL.
	query string
	proxy *url.URL
	// isProxyNamed is false for a proxy from the environment, which says nothing about the cluster.
	isProxyNamed bool
	serverName   string
	http1Only    bool
	// dial is nil for TCP. Functions can't be compared, so an endpoint that has one equals no other.
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func endpointOf(config *rest.Config) (endpoint, *url.Userinfo, error) {
	u, _, err := rest.DefaultServerUrlFor(config)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return endpoint{}, nil, fmt.Errorf("server %q is not a URL such as https://host:6443", config.Host)
	}
	e := endpoint{query: u.RawQuery, serverName: config.ServerName, dial: config.Dial, isProxyNamed: config.Proxy != nil}
	e.http1Only = len(config.NextProtos) > 0 && !slices.Contains(config.NextProtos, "h2")
	e.url = url.URL{Scheme: u.Scheme, Host: u.Host, RawPath: strings.TrimRight(u.EscapedPath(), "/")}
	e.url.Path, _ = url.PathUnescape(e.url.RawPath) // EscapedPath is always valid
	proxy := config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	e.proxy, err = proxy(&http.Request{URL: &e.url})
	return e, u.User, err
}

// resolve puts a relative URL under the server's, byte for byte.
func (e *endpoint) resolve(relative *url.URL) *url.URL {
	u := e.url
	u.Path += relative.Path
	u.RawQuery, u.ForceQuery = relative.RawQuery, relative.ForceQuery
	escaped := relative.EscapedPath()
	u.RawPath += escaped
	// net/url escapes a whole path anew, %2F undone, if it has a character such as | or {.
	raw := relative.RawPath
	if raw == "" || raw == escaped || strings.ContainsAny(raw, " ?#") {
		return &u
	}
	if path, err := url.PathUnescape(raw); err == nil && path == relative.Path {
		u.Opaque = e.url.RawPath + raw
		if strings.HasPrefix(u.Opaque, "//") || e.proxy != nil && u.Scheme == "http" {
			u.Opaque = "//" + u.Host + u.Opaque // the absolute form
		}
	}
	return &u
}

// hash is the same for the ways to write one address. A forward proxy's password is no part of that.
func (e *endpoint) hash() string {
	address := func(u *url.URL) string {
		return strings.ToLower(u.Scheme + "://" + strings.TrimSuffix(u.Host, ":443"))
	}
	through := ""
	if e.proxy != nil && e.isProxyNamed {
		through = address(e.proxy)
	}
	return mark.Hash(address(&e.url), e.url.Path, e.query, through, e.serverName)
}
