package proxy

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/apipath"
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
	// root is the part of the escaped path that names the cluster and the view, and path the rest.
	root, path string
	// view is the view's name, if isInView.
	view     string
	isInView bool

	// consumer is nil, and plan zero, for a request that is refused before it is identified.
	consumer *identity.Consumer
	rules    classify.Cluster
	plan     classify.Plan
	// tokenID is that of an issued token with a valid signature, even if it was refused.
	tokenID string
	// sent is set once a write has gone to the cluster, even in part.
	sent atomic.Bool
	// meter is apart from the request, since an access decision may keep it, with the consumer, for longer.
	meter *usage.Meter
	// trail is nil unless the request is being logged. endCause is set when a watch ends.
	trail    *accesslog.Trail
	endCause string
}

func newRequest(in *http.Request, root, path string) *request {
	r := &request{Request: in, began: time.Now(), root: root, meter: &usage.Meter{}}
	r.view, r.path, r.isInView = apipath.SplitView(path)
	if r.isInView {
		r.root += apipath.ViewsRoot + r.view
	}
	return r
}

// clusterRoot is root without the view.
func (r *request) clusterRoot() string {
	return strings.TrimSuffix(r.root, apipath.ViewsRoot+r.view)
}

// setQuery changes what the cluster is asked, and leaves the server's own request as it came.
func (r *request) setQuery(values url.Values) {
	r.Request = r.Clone(r.Context())
	r.URL.RawQuery = values.Encode()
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
