package proxy

import (
	"context"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// serveNamed answers a request under a view of the config file's.
func (h *viewHandler) serveNamed(w *answer.Writer, r *request, d *view.Definition) {
	if d.DropsManagedFields() && r.plan.ShowsObjects() {
		r.plan.Drop = wire.Drop{JSON: true, Protobuf: true}
	}
	deletes := r.plan.Verb == "deletecollection"
	if !r.plan.IsRead() && !deletes || r.plan.Handler == classify.RefuseSelectors {
		h.pass(w, r)
		return
	}
	if deletes && !r.plan.Target.Plain { // the cluster might read another resource or namespace from it
		refuseNotUnderstood(w, r, source.UnusualPath)
		return
	}
	var resource view.Resource
	if d.PicksNamespaces() {
		var err error
		resource, err = h.core.scopes.Describe(r.Context(), r.consumer, r.plan.Target.Collection)
		if apierrors.IsNotFound(err) {
			if deletes { // the resource may have come since
				r.selectNothing()
			}
			h.forwardForRefusal(w, r, source.UnknownResource)
			return
		}
		if err != nil {
			h.fail(w, r, err)
			return
		}
	}

	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		refuseNotUnderstood(w, r, source.InvalidQuery)
		return
	}
	if d.AddSelectors(values, r.plan.Target.GroupResource()) {
		r.setQuery(values)
	}
	if deletes {
		h.deleteShown(w, r, d, resource)
		return
	}
	switch why := r.plan.Narrow(r.Request, r.rules); {
	case why == "":
		q := r.question(r.reviewedVerb())
		find := func(ctx context.Context) (*view.Scope, error) {
			return h.core.scopes.Named(ctx, d, q, resource.HasNamespaces)
		}
		h.serveScoped(w, &viewRead{request: r, core: h.core, find: find, edited: d.Replaced})
	case r.plan.Verb == "list" && !resource.HasNamespaces: // the selectors are all there is to it
		h.forwarder.forward(w, r, why)
	default:
		refuseNotUnderstood(w, r, why)
	}
}

// deleteShown forwards the deletion of a collection, whose query has the view's selectors. Where the view hides
// a namespace the cluster is asked to delete nothing, so that it still judges the request and words the answer.
func (h *viewHandler) deleteShown(w *answer.Writer, r *request, d *view.Definition, resource view.Resource) {
	if resource.HasNamespaces {
		shown, err := h.core.scopes.ShowsAll(r.Context(), d, r.plan.Target.Collection)
		if err != nil {
			h.fail(w, r, err)
			return
		}
		if !shown {
			r.selectNothing()
		}
	}
	h.pass(w, r)
}

// selectNothing asks for the objects that both have and lack one label.
func (r *request) selectNothing() {
	values := r.URL.Query()
	values.Set("labelSelector", "watchproxy,!watchproxy")
	r.setQuery(values)
}

// forwardForRefusal has the cluster refuse a read in its own words. If it no longer does, the consumer must ask again.
func (h *viewHandler) forwardForRefusal(w *answer.Writer, r *request, why source.Reason) {
	always := func() bool { return true }
	h.forwarder.forwardWith(w, r, forwarding{reason: why, transport: overtakable{r.consumer, always}})
}

// overtakable fails a request that has succeeded, if its answer may by then show what the view does not.
type overtakable struct {
	next        http.RoundTripper
	isOvertaken func() bool
}

func (t overtakable) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err == nil && response.StatusCode < http.StatusMultipleChoices && t.isOvertaken() {
		_ = response.Body.Close()
		return nil, view.ErrOvertaken
	}
	return response, err
}
