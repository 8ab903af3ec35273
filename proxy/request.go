package proxy

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/accesslog"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// request is a consumer's request, its answer, and what has been found out about it.
// The frontend fills it in, and the handlers get it complete.
type request struct {
	*http.Request
	w *answer.Writer
	// end ends the request's context.
	end   context.CancelCauseFunc
	began time.Time
	// root is the part of the escaped path that names the cluster and the view, and path the rest.
	root, path string
	// view is the view's name, if isInView.
	view     string
	isInView bool

	// backend is nil for a request that names no one cluster.
	backend *backend
	common  *common
	// consumer is nil, and plan zero, for a request that is refused before it is identified.
	consumer *identity.Consumer
	plan     classify.Plan
	// reader has the answer to read, if the plan's handler is one that takes it from a Reader.
	reader read.Reader
	read   read.Request
	// open is set for a watch of one cluster.
	open *openWatch

	// tokenID is that of an issued token with a valid signature, even if it was refused.
	tokenID string
	// sent is set once a write has gone to the cluster, even in part.
	sent    atomic.Bool
	timeout *answerTimeout
	// clusterTook is how long the cluster took to answer, if the request was forwarded.
	clusterTook time.Duration
	// clusterRefusal is the message of a forwarded 403, if the audit log or an issued token needs it.
	clusterRefusal string
	// meter is apart from the request, since an access decision may keep it, with the consumer, for longer.
	meter *usage.Meter
	// trail is nil unless the request is being logged. endCause is set when a watch ends.
	trail    *accesslog.Trail
	endCause string
	// cut is set for a watch that ended because its consumer was too slow.
	cut    status.IncidentKind
	charge charge
	// cleanups are run by close, the last first.
	cleanups []func()
}

// setQuery changes what the cluster is asked, and leaves the server's own request as it came.
func (r *request) setQuery(values url.Values) {
	r.Request = r.Clone(r.Context())
	r.URL.RawQuery = values.Encode()
}

// outermost is the request that the consumer sent: this one, or the one to the fleet that it is a part of.
func (r *request) outermost() *request { return cmp.Or(r.charge.whole, r) }

func (r *request) isWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodOptions
}

func (r *request) atClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *request) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}
