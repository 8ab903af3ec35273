package shim

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/openapi"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
)

var errHasStarted = errors.New("the cluster refused it and then served it, as a server that is starting does")

func (x *exchange) isMissing(resp *http.Response) bool {
	// For a group version that it has no v3 document of, a bare API server answers 200 with no body.
	if x.name == openAPIV3 && x.nested && resp.StatusCode == http.StatusOK && resp.ContentLength == 0 {
		return true
	}
	return resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusForbidden
}

// fillIn returns no document where the cluster's 404 or 403 should stand.
func (x *exchange) fillIn(code int) (*reply.Document, error) {
	if code == http.StatusNotFound && !x.nested {
		if err := x.shim.served.notFound(x.at(x.name)); err != nil {
			return nil, err
		}
	}
	if accepted, err := x.isAccepted(); !accepted {
		return nil, err
	}
	if code == http.StatusForbidden {
		// A server refuses everybody until it has read its RBAC rules, which it may have done only since.
		_, path := apipath.SplitPrefix(x.req.URL.EscapedPath())
		if served, err := x.Consumer.Serves(x.ctx(), path); served || err != nil {
			return nil, cmp.Or(err, errHasStarted)
		}
	}
	if stands, err := x.refusalStands(code); stands || err != nil {
		return nil, err
	}
	doc, err := x.fill(x)
	if errors.Is(err, discovery.ErrNoGroups) || errors.Is(err, openapi.ErrNoVersion) {
		return nil, nil
	}
	return doc, err
}

// isAccepted reports whether the cluster gives this consumer some discovery under this prefix.
// That rules out a bad token behind a gateway's 404, a refused impersonation,
// a made-up prefix, and a server that answers 404 to everything.
func (x *exchange) isAccepted() (bool, error) {
	witnesses := []string{"/apis", "/api", discovery.Path(discovery.CRDResource.GroupVersion())}
	for _, gv := range x.Configured {
		witnesses = append(witnesses, discovery.Path(gv))
	}
	for _, path := range witnesses {
		if served, err := x.Consumer.Serves(x.ctx(), path); served || err != nil {
			return served, err
		}
	}
	return false, nil
}
