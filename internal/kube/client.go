// Package kube makes the requests that watchproxy itself sends to a cluster.
//
// It works on any http.RoundTripper that takes relative URLs, and so acts as whichever identity the
// transport carries. A status other than 2xx or 304 is an *apierrors.StatusError.
//
// A Client sends single requests. A CollectionClient lists, watches and looks up one collection: it holds no objects
// and retries nothing, except that a list whose pages have expired begins again. A Reflector keeps a copy current.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// StreamWindow is how much of one answer an HTTP/2 server may send ahead of its reader. That is the memory that
// a slow consumer costs, and what one list can bring in each round trip.
const StreamWindow = 1 << 20

// NarrowWindow takes the place of StreamWindow when memory is short.
const NarrowWindow = 64 << 10

type narrowKey struct{}

// WithNarrowWindow returns the context for a request that is to have the NarrowWindow.
func WithNarrowWindow(ctx context.Context) context.Context {
	return context.WithValue(ctx, narrowKey{}, true)
}

// HasNarrowWindow reports whether a context is from WithNarrowWindow.
func HasNarrowWindow(ctx context.Context) bool { return ctx.Value(narrowKey{}) != nil }

// ErrMoved ends a watch whose API server is no longer used. Another server of the cluster will resume it.
var ErrMoved = errors.New("the cluster's requests have moved to another endpoint")

// Client sends single requests as one identity. It never retries.
type Client struct {
	Transport http.RoundTripper
	// SilenceTimeout is how long the server may send nothing. Zero leaves that to the request's context.
	SilenceTimeout time.Duration
	// MaxBytes bounds what Read accepts, after decompression. Zero is no bound.
	MaxBytes int64
}

// Do returns a response with status 2xx or 304, whose body the caller must close.
func (c Client) Do(request *http.Request) (*http.Response, error) {
	response, err := c.roundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 && response.StatusCode != http.StatusNotModified {
		return nil, diagnosis.FromResponse(response)
	}
	return response, nil
}

func (c Client) roundTrip(request *http.Request) (*http.Response, error) {
	if c.SilenceTimeout == 0 {
		return c.Transport.RoundTrip(request)
	}
	guard := newSilenceGuard(request.Context(), c.SilenceTimeout)
	response, err := c.Transport.RoundTrip(request.WithContext(guard.ctx))
	if err != nil {
		defer guard.release()
		return nil, guard.explain(err)
	}
	response.Body = guard.wrap(response.Body)
	return response, nil
}

// Read returns a whole answer. It asks for gzip, and undoes it.
func (c Client) Read(request *http.Request) ([]byte, http.Header, error) {
	request.Header.Set("Accept-Encoding", "gzip")
	response, err := c.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	document, err := c.ReadBody(response.Header, response.Body)
	return document, response.Header, err
}

// ReadBody is the second half of Read, for a response that came some other way.
func (c Client) ReadBody(header http.Header, body io.Reader) ([]byte, error) {
	body, err := wire.Decompress(header, body)
	if err != nil {
		return nil, err
	}
	if c.MaxBytes > 0 {
		body = io.LimitReader(body, c.MaxBytes+1)
	}
	document, err := io.ReadAll(body)
	if c.MaxBytes > 0 && int64(len(document)) > c.MaxBytes {
		return nil, fmt.Errorf("%w: it is larger than %d bytes", wire.ErrMalformed, c.MaxBytes)
	}
	return document, err
}

// JSON decodes the answer to a request. One that is not JSON is a wire.ErrMalformed.
func JSON[T any](c Client, request *http.Request) (T, error) {
	var answer T
	document, header, err := c.Read(request)
	if err != nil {
		return answer, err
	}
	if json.Unmarshal(document, &answer) != nil {
		return answer, fmt.Errorf(
			"%w of type %q from %s",
			wire.ErrMalformed,
			header.Get("Content-Type"),
			request.URL.Path,
		)
	}
	return answer, nil
}

// Code returns the HTTP status behind an error, or zero if the server gave none.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// IsRefusal reports whether the server answered 401, 403 or 404.
func IsRefusal(err error) bool { return diagnosis.IsRefusal(Code(err)) }

// IsAnswer reports whether a failure came from the server, and not from the way there.
func IsAnswer(err error) bool { return Code(err) != 0 || errors.Is(err, wire.ErrMalformed) }

// IsTransient reports whether the same request may well succeed later.
func IsTransient(err error) bool {
	code := Code(err)
	return !IsAnswer(err) || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// CheckReady asks a server's /readyz, under a kcp prefix or none, and returns nil if the server is ready.
//
// A server with no such endpoint counts as ready. One that refuses to tell may not have read its
// RBAC rules yet, so that refusal is like any other: it is an error only while the timer runs.
func (c Client) CheckReady(ctx context.Context, prefix string, starting grace.Timer) error {
	_, _, err := c.Read(NewGet(ctx, prefix+"/readyz", nil, "*/*"))
	switch code := Code(err); {
	case err == nil, code == http.StatusNotFound:
		return nil
	case code == http.StatusInternalServerError:
		return apierrors.NewServiceUnavailable("its /readyz fails")
	case IsTransient(err), starting.Running():
		return err
	default:
		return nil
	}
}
