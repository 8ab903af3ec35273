package kube

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// These bound the requests whose answer is small, such as the discovery document of one group.
const shortTimeout, maxShortBytes = 10 * time.Second, 16 << 20

// Server is what all the clients of one cluster have in common.
type Server struct {
	// URL may hold a kcp prefix.
	URL string
	// SilenceTimeout is how long the server may say nothing.
	SilenceTimeout time.Duration
	// Charge, which may be nil, is told of the buffers that large objects are read into.
	Charge func(delta int64)
}

// CollectionClient reads one collection, as one identity and in one format.
type CollectionClient struct {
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
func (s Server) Client(transport http.RoundTripper, collection apipath.Collection, accept string) *CollectionClient {
	return &CollectionClient{Server: s, Transport: transport, Collection: collection, Accept: accept}
}

// Traits are the ways in which the server treats one resource unlike another.
type Traits struct {
	// HasWatchCache is set if watches may get bookmarks, and a list at version 0 ignores its limit.
	// A server can run without the cache, so only its absence is certain.
	HasWatchCache bool
	// VersionsRepeat is set if several deletions may share a version.
	VersionsRepeat bool
}

// TraitsOf knows that Events, in either group, stay out of the watch cache, and that etcd expires them in batches.
func TraitsOf(resource string) Traits {
	isEvents := resource == "events"
	return Traits{HasWatchCache: !isEvents, VersionsRepeat: isEvents}
}

// Traits are those of the client's resource.
func (c *CollectionClient) Traits() Traits { return TraitsOf(c.Resource) }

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
func (c *CollectionClient) HasWorkspacePath() bool {
	return strings.Contains(c.workspace(c.Collection), ":")
}

func (c *CollectionClient) queryWith(extra url.Values) url.Values {
	values := c.Selector.Values()
	maps.Copy(values, c.Query)
	maps.Copy(values, extra)
	return values
}

// long returns the HTTP client for lists and watches.
func (c *CollectionClient) long() Client {
	return Client{Transport: c.Transport, SilenceTimeout: c.SilenceTimeout}
}

// short returns the HTTP client for requests whose answer is small.
func (c *CollectionClient) short() Client {
	return Client{Transport: c.Transport, SilenceTimeout: min(c.SilenceTimeout, shortTimeout), MaxBytes: maxShortBytes}
}

func (c *CollectionClient) decoder(header http.Header) (*wire.Decoder, error) {
	encoding, err := wire.EncodingOf(header.Get("Content-Type"))
	return &wire.Decoder{Encoding: encoding, Wildcard: c.IsWildcard(c.Collection), Charge: c.Charge}, err
}
