// Package traffic counts all that is sent to a cluster, at the transport, so that no kind of request is left out.
package traffic

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
)

// Purpose is why a request is sent.
type Purpose int

const (
	// Own is the proxy's own work: streams, probes, discovery and following RBAC.
	Own Purpose = iota
	// Consumer is a request in a consumer's place, such as a forwarded one or a dedicated watch.
	Consumer
	// Review is an access check, or the lookup of a name.
	Review
	purposes
)

type purposeKey struct{}

// For returns a context whose requests have the purpose.
func For(ctx context.Context, purpose Purpose) context.Context {
	return context.WithValue(ctx, purposeKey{}, purpose)
}

// PurposeOf is Own for a context that For has not marked.
func PurposeOf(ctx context.Context) Purpose {
	purpose, _ := ctx.Value(purposeKey{}).(Purpose)
	return purpose
}

// Counter counts the traffic of one cluster. It is safe for concurrent use.
type Counter struct {
	requests [purposes]atomic.Uint64
	bytes    atomic.Uint64
	watches  atomic.Int64
}

// Requests is how many have been tried for the purpose, answered or not.
func (c *Counter) Requests(purpose Purpose) uint64 { return c.requests[purpose].Load() }

// Bytes is how much of the answers' bodies has been read.
func (c *Counter) Bytes() uint64 { return c.bytes.Load() }

// Watches is how many are open.
func (c *Counter) Watches() int { return int(c.watches.Load()) }

// Send makes a request, and counts it and its answer.
func (c *Counter) Send(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	c.requests[PurposeOf(request.Context())].Add(1)
	response, err := transport.RoundTrip(request)
	if err != nil || response.Body == http.NoBody {
		return response, err
	}
	counted := &body{ReadCloser: response.Body, counter: c}
	if response.StatusCode <= http.StatusOK && isWatch(request) {
		counted.watching.Store(true)
		c.watches.Add(1)
	}
	if writer, upgraded := response.Body.(io.Writer); upgraded {
		response.Body = upgradedBody{counted, writer}
	} else {
		response.Body = counted
	}
	return response, nil
}

// isWatch looks at a whole URL, whose path may begin with that of the cluster's server.
func isWatch(request *http.Request) bool {
	if request.Method != http.MethodGet {
		return false
	}
	if strings.Contains(request.URL.RawQuery, "watch") {
		values, _ := url.ParseQuery(request.URL.RawQuery) // the server too uses what it can parse
		if query.IsTrue(values["watch"]) {
			return true
		}
	}
	path := request.URL.Path
	if !strings.Contains(path, "/watch/") {
		return false
	}
	target, _ := apipath.Parse(path[max(0, strings.Index(path, "/api/"), strings.Index(path, "/apis/")):])
	return target.LegacyWatch
}

type body struct {
	io.ReadCloser
	counter  *Counter
	watching atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.counter.bytes.Add(uint64(n))
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *body) Close() error {
	b.end()
	return b.ReadCloser.Close()
}

func (b *body) end() {
	if b.watching.Swap(false) {
		b.counter.watches.Add(-1)
	}
}

// upgradedBody is the connection of a 101, which is also written to.
type upgradedBody struct {
	*body
	io.Writer
}

func (b upgradedBody) CloseWrite() error { return CloseWrite(b.Writer) }

// CloseWrite half-closes a connection, for a wrapper that would otherwise hide that method.
func CloseWrite(connection io.Writer) error {
	if closer, ok := connection.(interface{ CloseWrite() error }); ok {
		return closer.CloseWrite()
	}
	return errors.ErrUnsupported
}
