package writeloop

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxOptionsBytes is several times what an Eviction with all of a delete's options takes.
const maxOptionsBytes = 4 << 10

// isExempt reports whether writes to the target never make a loop. Reviews change nothing, Leases are meant
// to be renewed without end, and what goes through a connection is not the API's business.
func isExempt(t apipath.Target) bool {
	isReview := t.Group == "authorization.k8s.io" || t.Group == "authentication.k8s.io"
	isLease := t.Group == "coordination.k8s.io" && strings.HasPrefix(t.Resource, "lease")
	return isReview || isLease || t.Subresource == "proxy"
}

// isDryRun reads the body of a delete or an eviction, since the cluster takes their options from there.
func isDryRun(r *http.Request, t apipath.Target) bool {
	inQuery := r.URL.Query().Has("dryRun")
	switch {
	case r.Method == http.MethodDelete && r.ContentLength != 0: // the query is then ignored
		var options metav1.DeleteOptions
		return peek(r, &options) && len(options.DryRun) > 0
	case t.Subresource == "eviction" && !inQuery:
		var eviction policyv1.Eviction
		return peek(r, &eviction) && eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
	default:
		return inQuery
	}
}

// peek decodes a small body, and leaves it to be forwarded.
func peek(r *http.Request, into wire.Message) bool {
	if r.ContentLength <= 0 || r.ContentLength > maxOptionsBytes {
		return false
	}
	body, _ := io.ReadAll(r.Body) // one that is cut short fails as it is forwarded
	r.Body = io.NopCloser(bytes.NewReader(body))
	return wire.Unmarshal(body, into) == nil
}
