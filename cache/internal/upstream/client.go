// Package upstream makes the requests that the cache sends to a cluster: lists, watches and discovery.
// It holds no objects and retries nothing, except that a list whose pages have expired begins again.
package upstream

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// shortTimeout bounds the requests whose answer is small.
const shortTimeout = 10 * time.Second

// Server is what all the clients of one cluster have in common.
type Server struct {
	// URL may hold a kcp prefix.
	URL string
	// SilenceTimeout is how long the server may say nothing.
	SilenceTimeout time.Duration
	// Charge, which may be nil, is told of the buffers that large objects are read into.
	Charge func(delta int64)
}

// Client reads one collection, as one identity and in one format.
type Client struct {
	Server
	Transport http.RoundTripper
	apipath.Collection
	// Accept is the header of a watch. That of a list is derived from it.
	Accept string
	// Selector and Query are sent with every list and watch.
	Selector query.Selector
	Query    url.Values
}

// Client returns a client for one of the server's collections.
func (s Server) Client(transport http.RoundTripper, collection apipath.Collection, accept string) *Client {
	return &Client{Server: s, Transport: transport, Collection: collection, Accept: accept}
}

// workspace returns what follows /clusters/ in a collection's upstream URL, or "" outside kcp.
func (s Server) workspace(collection apipath.Collection) string {
	parent, last := path.Split(strings.TrimSuffix(s.URL, "/") + collection.Prefix)
	if !strings.HasSuffix(parent, "/clusters/") || strings.HasSuffix(parent, apipath.ClustersRoot) {
		return ""
	}
	workspace, _ := url.PathUnescape(last) // it has been parsed as a URL before
	return workspace
}

// IsWildcard reports whether a collection spans kcp's logical clusters.
func (s Server) IsWildcard(collection apipath.Collection) bool { return s.workspace(collection) == "*" }

// HasWorkspacePath reports whether kcp looks up the collection's logical cluster
// at each request, from a path such as root:team.
func (c *Client) HasWorkspacePath() bool { return strings.Contains(c.workspace(c.Collection), ":") }

func (c *Client) queryWith(extra url.Values) url.Values {
	values := c.Selector.Values()
	maps.Copy(values, c.Query)
	maps.Copy(values, extra)
	return values
}

// long returns the HTTP client for lists and watches.
func (c *Client) long() kubeclient.Client {
	return kubeclient.Client{Transport: c.Transport, SilenceTimeout: c.SilenceTimeout}
}

// short returns the HTTP client for requests whose answer is small.
func (c *Client) short() kubeclient.Client {
	return kubeclient.Client{Transport: c.Transport, SilenceTimeout: min(c.SilenceTimeout, shortTimeout)}
}

func (c *Client) decoder(header http.Header) (*wire.Decoder, error) {
	encoding, err := wire.EncodingOf(header.Get("Content-Type"))
	return &wire.Decoder{Encoding: encoding, Wildcard: c.IsWildcard(c.Collection), Charge: c.Charge}, err
}
