// Package upstream makes the requests that the cache sends to a cluster.
package upstream

import (
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// shortTimeout bounds the requests whose answer is small.
const shortTimeout = 10 * time.Second

// Client reads one collection, as one identity and in one format.
type Client struct {
	Transport http.RoundTripper
	apipath.Collection
	// Accept is the header of a watch. That of a list is derived from it.
	Accept string
	// Query is sent with every list and watch.
	Query url.Values
	// Wildcard is set for a collection that spans kcp's logical clusters.
	Wildcard bool
	// SilenceTimeout is how long the server may say nothing.
	SilenceTimeout time.Duration
}

func (c *Client) queryWith(extra url.Values) url.Values {
	query := url.Values{}
	maps.Copy(query, c.Query)
	maps.Copy(query, extra)
	return query
}

// http returns a client that gives up when nothing has come for the given time.
func (c *Client) http(silence time.Duration) kubeclient.Client {
	return kubeclient.Client{Transport: c.Transport, SilenceTimeout: silence}
}

// short returns the client for requests whose answer is small.
func (c *Client) short() kubeclient.Client { return c.http(min(c.SilenceTimeout, shortTimeout)) }

func (c *Client) decoder(header http.Header) (*wire.Decoder, error) {
	encoding, err := wire.EncodingOf(header.Get("Content-Type"))
	return &wire.Decoder{Encoding: encoding, Wildcard: c.Wildcard}, err
}
