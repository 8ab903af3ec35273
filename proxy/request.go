package proxy

import (
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
)

// request is what a consumer asks for, and how that is to be answered.
// The frontend fills it in, and the handlers get it complete.
type request struct {
	*exchange
	// Request has the exchange's context.
	*http.Request
	// root is the part of the escaped path that names the cluster and the view, and path the rest.
	root, path string
	// view is the view's name, if isInView.
	view     string
	isInView bool

	// plan is zero for a request that is refused before it is identified.
	plan classify.Plan
	// reader has the answer to read, if the plan's handler is one that takes it from a Reader.
	reader read.Reader
	read   read.Request

	// tokenID is that of an issued token with a valid signature, even if it was refused.
	tokenID string
	// sent is set once a write has gone to the cluster, even in part.
	sent    atomic.Bool
	timeout *answerTimeout
	// clusterTook is how long the cluster took to answer, if the request was forwarded.
	clusterTook time.Duration
	// clusterRefusal is the message of a forwarded 403, if the audit log or an issued token needs it.
	clusterRefusal string
}

// setQuery changes what the cluster is asked, and leaves the server's own request as it came.
func (r *request) setQuery(values url.Values) {
	r.Request = r.Clone(r.Context())
	r.URL.RawQuery = values.Encode()
}

func (r *request) isWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodOptions
}
