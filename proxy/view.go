package proxy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// enterView fits a request to its view: it gives a list or a watch the view's Reader, and leaves most else as it is.
// It reports false if it has answered the request itself.
func (r *request) enterView() bool {
	switch named := r.common.views.Get(r.view); {
	case named == nil && r.view != apipath.MineView:
		message := fmt.Sprintf("watchproxy has no view %q: its views are %q", r.view, r.common.views.Names())
		r.w.Refuse(source.UnknownView, answer.NewStatus(http.StatusNotFound, message))
		return false
	case r.plan.Handler == classify.RefuseSelectors:
		return true
	case named != nil:
		return r.enterNamed(named)
	case isSelfReview(&r.plan):
		return !r.answerReview()
	case r.plan.IsRead() && r.plan.Target.Namespace == "":
		return r.enterMine()
	default:
		return true
	}
}

func (r *request) enterMine() bool {
	b := r.backend
	resource, err := b.resolver.Describe(r.Context(), r.consumer, r.plan.Target.Collection)
	switch {
	case kube.IsRefusal(err), err == nil && !resource.HasNamespaces:
		return true
	case err != nil:
		r.fail(err)
		return false
	}
	why := r.plan.Narrow(r.Request)
	if why == "" {
		r.reader = b.resolver.Mine()
		return true
	}
	// A read that the proxy can't narrow needn't be, for a consumer that may read everything.
	whole := access.Question{Consumer: r.consumer, Verb: r.plan.Verb, Collection: r.plan.Target.Collection}
	_, verdict := b.access.Check(r.Context(), whole)
	return verdict == access.Allowed || r.refuseToNarrow(why)
}

func (r *request) enterNamed(d *view.Definition) bool {
	if d.DropsManagedFields() && r.plan.ShowsObjects() {
		r.plan.Drop = wire.Drop{JSON: true, Protobuf: true}
	}
	deletes := r.plan.Verb == "deletecollection"
	values, err := url.ParseQuery(r.URL.RawQuery)
	switch {
	case !r.plan.IsRead() && !deletes:
		return true
	case deletes && !r.plan.Target.Plain: // the cluster might read another resource or namespace from it
		return r.refuseToNarrow(source.UnusualPath)
	case err != nil:
		return r.refuseToNarrow(source.InvalidQuery)
	}
	if d.AddSelectors(values, r.plan.Target.GroupResource()) {
		r.setQuery(values)
	}

	var resource view.Resource
	if d.PicksNamespaces() {
		resource, err = r.backend.resolver.Describe(r.Context(), r.consumer, r.plan.Target.Collection)
	}
	if deletes && (err != nil || resource.HasNamespaces) {
		err = r.deleteOnlyShown(d, err)
	}
	if apierrors.IsNotFound(err) {
		err = view.Refusal(source.UnknownResource, r.consumer)
	}
	if err != nil {
		r.fail(err)
	}
	if err != nil || deletes {
		return err == nil
	}

	switch why := r.plan.Narrow(r.Request); {
	case why == "":
		r.reader = r.backend.resolver.Named(d, resource)
	case r.plan.Verb == "list" && !resource.HasNamespaces: // the selectors are all there is to it
		r.plan.Handler, r.plan.Reason = classify.Forward, why
	default:
		return r.refuseToNarrow(why)
	}
	return true
}

// deleteOnlyShown has the cluster delete nothing where the view may hide a namespace, so that it still judges the
// request and words the answer. It is given the error of looking the resource up, and returns that or its own.
func (r *request) deleteOnlyShown(d *view.Definition, err error) error {
	showsAll := false
	if err == nil {
		showsAll, err = r.backend.resolver.ShowsAll(r.Context(), d, r.plan.Target.Collection)
	}
	if !showsAll {
		values := r.URL.Query()
		values.Set("labelSelector", "watchproxy,!watchproxy")
		r.setQuery(values)
	}
	return err
}

// refuseToNarrow always reports false.
func (r *request) refuseToNarrow(why source.Reason) bool {
	code := http.StatusBadRequest
	if why == source.UnknownFormat {
		code = http.StatusNotAcceptable
	}
	message := fmt.Sprintf("the view %q can't narrow this %s: %s", r.view, r.plan.Verb, why.Detail())
	r.w.Refuse(source.BadRequest, answer.NewStatus(code, message))
	return false
}

// maxSelfReviewBytes is far above a real review. A larger one is left to the cluster.
const maxSelfReviewBytes = 16 << 10

var selfReviews = authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews")

func isSelfReview(p *classify.Plan) bool {
	t := &p.Target
	return p.Verb == "create" && t.Plain && t.Name == "" && t.Collection == apipath.Collection{GroupVersionResource: selfReviews}
}

// answerReview reports false if it has left the review, with its body, to the cluster.
func (r *request) answerReview() bool {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxSelfReviewBytes))
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
	var review authorizationv1.SelfSubjectAccessReview
	if err != nil || len(body) == maxSelfReviewBytes || wire.Unmarshal(body, &review) != nil {
		return false
	}
	answered, err := r.backend.resolver.Review(r.Context(), caller{r.exchange}, &review)
	if err != nil {
		r.fail(err)
	} else if answered {
		review.SetGroupVersionKind(selfReviews.GroupVersion().WithKind("SelfSubjectAccessReview"))
		r.w.Label(source.Proxy, source.ViewReview)
		r.w.Header().Set("Content-Type", string(wire.JSON))
		r.w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(r.w).Encode(&review) // a consumer that has gone needs no answer
	}
	return answered || err != nil
}
