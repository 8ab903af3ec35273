// Package documents keeps /version, discovery and OpenAPI.
//
// While the cluster is up, every request goes to it as its consumer, with the ETag of the kept document if
// there is one. So the cluster checks each consumer, and nobody gets an old document. While it is down or
// starting, a consumer gets the very document that it was last given, with a warning, and nothing else.
package documents

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// outageTimeout is how long a consumer waits for a cluster that is known to be down, if its document is kept.
const outageTimeout = 2 * time.Second

// Options describe one cluster.
type Options struct {
	Store *Store
	// Starting returns an error from the start of an outage until the cluster is ready.
	Starting func(context.Context) error
	// IsStale reports whether an outage has lasted too long for documents to be served.
	IsStale func() bool
}

// Keeper keeps the documents of one cluster. It is safe for concurrent use.
type Keeper struct {
	Options
	// id keeps the documents of a cluster from its successor, which may be another server under the same name.
	id string
}

// NewKeeper starts nothing.
func NewKeeper(opts Options) *Keeper { return &Keeper{Options: opts, id: rand.Text()} }

// Wrap returns the transport for one consumer's non-resource requests. next must send them as that consumer.
func (k *Keeper) Wrap(consumerKey string, next http.RoundTripper) http.RoundTripper {
	return transport{k, hashOf([]byte(k.id), []byte(consumerKey)), next}
}

type transport struct {
	*Keeper
	consumer hash
	next     http.RoundTripper
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !answer.IsDiscovery(r.URL.EscapedPath()) || !isPlain(r) {
		return t.next.RoundTrip(r)
	}
	x := exchange{transport: t, request: r, variant: variantOf(t.id, r)}
	return x.run()
}

// exchange is one request for a document.
type exchange struct {
	transport
	request *http.Request
	variant hash
}

// run is the way of a request.
func (x exchange) run() (*http.Response, error) {
	ctx := x.request.Context()
	starting := x.Starting(ctx) != nil
	stopTimer := func() bool { return true }
	if starting && x.fallback() != nil {
		var giveUp context.CancelFunc
		ctx, giveUp = context.WithCancel(ctx) // it ends with the request's
		stopTimer = time.AfterFunc(outageTimeout, giveUp).Stop
	}
	response, err := x.revalidate(ctx)
	stopTimer()

	if err == nil && !isOutage(response, starting) {
		x.noteRefusal(response.StatusCode)
		return response, nil
	}
	old := x.fallback()
	if old == nil {
		return response, err
	}
	if response != nil {
		_ = response.Body.Close()
	}
	return old, nil
}

// isOutage tells a failure of the whole cluster from its word on one document, such as the 503 of an aggregated API.
func isOutage(response *http.Response, starting bool) bool {
	if starting {
		return response.StatusCode >= http.StatusInternalServerError || diagnosis.IsRefusal(response.StatusCode)
	}
	return forward.IsGatewayFailure(response)
}

// revalidate asks the cluster, and keeps what it gives.
func (x exchange) revalidate(ctx context.Context) (*http.Response, error) {
	out := x.request.Clone(ctx)
	// The consumer's own ETag would leave us without the document.
	out.Header.Del("If-None-Match")
	kept := x.Store.newest(x.variant)
	conditional := kept != nil && isStrong(kept.etag())
	if conditional {
		out.Header.Set("If-None-Match", kept.etag())
	}
	response, err := x.next.RoundTrip(out)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusNotModified && conditional:
		_ = response.Body.Close()
		x.Store.give(x.consumer, x.variant, kept)
		return fromCache(kept.respond(x.request, response.Header), source.Revalidated), nil
	case response.StatusCode != http.StatusOK:
		return response, nil
	}
	fetched, err := x.Store.read(response)
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	if fetched == nil {
		x.Store.withdraw(x.consumer, x.variant) // it must not get an older one than this
		return response, nil
	}
	_ = response.Body.Close()
	return x.Store.give(x.consumer, x.variant, fetched).respond(x.request, response.Header), nil
}

// noteRefusal keeps an outage from giving back what the cluster has taken away.
func (x exchange) noteRefusal(code int) {
	switch code {
	case http.StatusUnauthorized:
		x.Store.withdrawAll(x.consumer)
	case http.StatusForbidden, http.StatusNotFound:
		x.Store.withdraw(x.consumer, x.variant)
	}
}

// fallback returns the answer for an outage, or nil if there is none.
func (x exchange) fallback() *http.Response {
	old, at := x.Store.given(x.consumer, x.variant)
	if old == nil || x.IsStale() {
		return nil
	}
	warning := fmt.Sprintf("watchproxy is out of contact with the cluster: this document is %s old",
		time.Since(at).Round(time.Second))
	return fromCache(old.respond(x.request, http.Header{"Warning": {answer.Warning(warning)}}), source.OldData)
}
