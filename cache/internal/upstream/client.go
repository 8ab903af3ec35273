// Package upstream makes the requests that the cache sends to a cluster.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/klauspost/compress/gzip"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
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
	// Patience is how long the server may say nothing.
	Patience time.Duration
}

// Code returns the HTTP status behind an error, or zero.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// IsRefusal is diagnosis.IsRefusal for an error.
func IsRefusal(err error) bool { return diagnosis.IsRefusal(Code(err)) }

// IsPassing reports whether the same request may well succeed later.
func IsPassing(err error) bool {
	code := Code(err)
	return code == 0 && !errors.Is(err, wire.ErrMalformed) || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

func (c *Client) queryWith(extra url.Values) url.Values {
	query := url.Values{}
	maps.Copy(query, c.Query)
	maps.Copy(query, extra)
	return query
}

// send returns a response with status 200, or an error.
func (c *Client) send(request *http.Request) (*http.Response, error) {
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, diagnosis.FromResponse(response)
	}
	return response, nil
}

// fetch reads a whole answer. It gives up when nothing has come for the given time.
func (c *Client) fetch(ctx context.Context, path string, query url.Values, accept string, patience time.Duration) ([]byte, http.Header, error) {
	guard := newGuard(ctx, patience)
	defer guard.close()
	request := apipath.NewGet(guard.ctx, path, query, accept)
	request.Header.Set("Accept-Encoding", "gzip")
	response, err := c.send(request)
	if err != nil {
		return nil, nil, guard.explain(err)
	}
	defer func() { _ = response.Body.Close() }()

	body := guard.reader(response.Body)
	if response.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, nil, fmt.Errorf("reading a gzipped answer: %w", guard.explain(err))
		}
	}
	document, err := io.ReadAll(body)
	return document, response.Header, guard.explain(err)
}

func (c *Client) decoder(header http.Header) (*wire.Decoder, error) {
	encoding, err := wire.EncodingOf(header.Get("Content-Type"))
	return &wire.Decoder{Encoding: encoding, Wildcard: c.Wildcard}, err
}
