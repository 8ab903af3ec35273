package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// viewHandler answers the requests under /views/NAME. It narrows lists and watches, answers self reviews to match,
// and leaves all else to the ordinary handlers.
type viewHandler struct {
	core      *core
	catalog   *view.Catalog
	forwarder *forwarder
	lists     *listHandler
	watches   *watchHandler
	ordinary  map[classify.Handler]handler
	track     func(watchServer) handler
}

// viewRead is a list or a watch of a view, and what it covers.
type viewRead struct {
	*request
	core  *core
	scope *view.Scope
	entry view.Entry
	// find returns the scope as it is by then.
	find func(context.Context) (*view.Scope, error)
	// edited ends when the view itself is changed.
	edited context.Context
}

// resolve finds the scope, and enters it in the ledger.
func (r *viewRead) resolve(ctx context.Context) (*view.Scope, view.Entry, error) {
	scope, err := r.find(ctx)
	if err != nil {
		return nil, view.Entry{}, err
	}
	t := &r.plan.Target
	return scope, r.core.scopes.Enter(scope, t.Prefix+t.GroupResource().String()), nil
}

func (h *viewHandler) serve(w *answer.Writer, r *request) {
	switch named := h.catalog.Get(r.view); {
	case named != nil:
		h.serveNamed(w, r, named)
	case r.view != apipath.MineView:
		message := fmt.Sprintf("watchproxy has no view %q: its views are %q", r.view, h.catalog.Names())
		w.Refuse(source.UnknownView, answer.NewStatus(http.StatusNotFound, message))
	case isSelfReview(&r.plan):
		h.serveReview(w, r)
	case r.plan.IsRead() && r.plan.Handler != classify.RefuseSelectors && r.plan.Target.Namespace == "":
		h.serveMine(w, r)
	default:
		h.pass(w, r)
	}
}

func (h *viewHandler) pass(w *answer.Writer, r *request) { h.ordinary[r.plan.Handler](w, r) }

func (h *viewHandler) serveMine(w *answer.Writer, r *request) {
	resource, err := h.core.scopes.Describe(r.Context(), r.consumer, r.plan.Target.Collection)
	switch {
	case kube.IsRefusal(err), err == nil && !resource.HasNamespaces:
		h.pass(w, r)
		return
	case err != nil:
		h.fail(w, r, err)
		return
	}
	if notUnderstood := r.plan.Narrow(r.Request, r.rules); notUnderstood != "" {
		h.serveNotUnderstood(w, r, notUnderstood)
		return
	}

	q := r.question(r.reviewedVerb())
	find := func(ctx context.Context) (*view.Scope, error) { return h.core.scopes.Mine(ctx, q) }
	h.serveScoped(w, &viewRead{request: r, core: h.core, find: find, edited: context.Background()})
}

// serveScoped finds what a read covers, and answers with that.
func (h *viewHandler) serveScoped(w *answer.Writer, read *viewRead) {
	r := read.request
	var err error
	read.scope, read.entry, err = read.resolve(r.Context())
	switch {
	case errors.Is(err, view.ErrRefused):
		h.forwardForRefusal(w, r, source.NotAllowed)
	case err != nil:
		h.fail(w, r, err)
	case r.plan.Verb == "list":
		h.serveList(w, read)
	default:
		h.track(func(w *answer.Writer, _ *request, open *openWatch) { h.serveWatch(w, read, open) })(w, r)
	}
}

// serveNotUnderstood answers a read that the proxy can't narrow. It needn't, for a consumer that may read everything.
func (h *viewHandler) serveNotUnderstood(w *answer.Writer, r *request, why source.Reason) {
	whole := access.Question{Consumer: r.consumer, Verb: r.plan.Verb, Collection: r.plan.Target.Collection}
	if _, verdict := h.core.access.Check(r.Context(), whole); verdict == access.Allowed {
		h.pass(w, r)
		return
	}
	refuseNotUnderstood(w, r, why)
}

func refuseNotUnderstood(w *answer.Writer, r *request, why source.Reason) {
	code := http.StatusBadRequest
	if why == source.UnknownFormat {
		code = http.StatusNotAcceptable
	}
	message := fmt.Sprintf("the view %q can't narrow this %s: %s", r.view, r.plan.Verb, why.Detail())
	w.Refuse(source.BadRequest, answer.NewStatus(code, message))
}

// fail passes on what the cluster has said of the consumer's request. Any other failure is a 503.
func (h *viewHandler) fail(w *answer.Writer, r *request, err error) {
	if refuseIfBusy(w, err) || refuseIfUnmet(w, err) {
		return
	}
	status, _ := errors.AsType[*apierrors.StatusError](err)
	code := kube.Code(err)
	switch {
	case errors.Is(err, view.ErrChanged):
		w.Refuse(source.ViewChanged, view.ErrChanged)
	case code < http.StatusBadRequest || code >= http.StatusInternalServerError,
		code == http.StatusUnauthorized && r.consumer.Issued,
		kube.IsRefusal(err) && h.core.health.Starting(r.Context()) != nil:
		h.forwarder.unavailable(w, r, err)
	default:
		w.Label(source.Forward, source.NotAllowed)
		w.WriteStatus(status.ErrStatus)
	}
}

// ownNamespace is the narrowest part of the collection that the consumer is known to have a right to.
func (r *viewRead) ownNamespace() string {
	if part := r.scope.Part(); part != nil && len(part.Sorted()) > 0 {
		return part.Sorted()[0]
	}
	return r.plan.Target.Namespace
}

// currentVersion asks the cluster for its version: as the consumer, where that may read, and else as the proxy.
func (r *viewRead) currentVersion() (version uint64, err error) {
	collection := r.plan.Target.Collection
	collection.Namespace = r.ownNamespace()
	version, err = view.CurrentVersion(r.Context(), r.consumer, collection)
	if apierrors.IsForbidden(err) && r.core.hasCredential {
		if version, asProxy := view.CurrentVersion(r.Context(), r.core.asProxy, collection); asProxy == nil {
			return version, nil
		}
	}
	return version, err
}

// refusal is for a read that can't be answered from what is shared, by a consumer that may not read the whole.
func (r *viewRead) refusal(why source.Reason) *apierrors.StatusError {
	return apierrors.NewForbidden(r.plan.Target.GroupResource(), "", fmt.Errorf(
		"the cluster refuses this consumer the %s across all namespaces, and the view %q has no shared stream "+
			"to narrow, because %s: ask for one namespace at a time", r.plan.Verb, r.view, why.Detail()))
}
