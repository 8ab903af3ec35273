package proxy

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/proxy/internal/accesslog"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
)

// request is a consumer's request, and what has been found out about it. Handlers get it complete.
type request struct {
	*http.Request
	began time.Time
	// root is the part of the escaped path that names the cluster, and path the rest.
	root, path string

	// consumer is nil, and plan zero, for a request that is refused before it is identified.
	consumer *identity.Consumer
	plan     classify.Plan
	// sent is set once a write has gone to the cluster, even in part.
	sent atomic.Bool
	// meter is apart from the request, since an access decision may keep it, with the consumer, for longer.
	meter *usage.Meter
	// trail is nil unless the request is being logged. endCause is set when a watch ends.
	trail    *accesslog.Trail
	endCause string
}

func (r *request) isWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodOptions
}

// traceSending has the transport set sent.
func (r *request) traceSending() {
	trace := &httptrace.ClientTrace{WroteHeaders: func() { r.sent.Store(true) }}
	r.Request = r.WithContext(httptrace.WithClientTrace(r.Context(), trace))
}

// handler answers a request that has been identified and classified.
type handler func(*answer.Writer, *request)

// cancelable gives the request a context that the returned function ends. The caller must call it.
func (r *request) cancelable() context.CancelCauseFunc {
	ctx, end := context.WithCancelCause(r.Context())
	r.Request = r.WithContext(ctx)
	return end
}

// forCache returns a list or a watch in the cache's terms.
func (r *request) forCache() *cache.Request {
	read := &cache.Request{
		Collection: r.plan.Target.Collection, Options: r.plan.Options,
		Accept: r.Header.Get("Accept"), Preference: r.plan.Preference,
		Consumer: r.consumer, ConsumerKey: r.consumer.Key, Connection: r.RemoteAddr,
	}
	if read.Accept == "" {
		read.Accept = read.Preference.Accept()
	}
	switch r.plan.Handler {
	case classify.SharedGet, classify.SharedList, classify.SharedWatch:
	default:
		read.Unshared = r.plan.Reason
	}
	return read
}
