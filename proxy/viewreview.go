package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
)

// maxSelfReviewBytes is far above a real review. A larger one is left to the cluster.
const maxSelfReviewBytes = 16 << 10

var selfReviews = authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews")

func isSelfReview(p *classify.Plan) bool {
	t := &p.Target
	return p.Verb == "create" && t.Plain && t.Name == "" && t.Collection == apipath.Collection{GroupVersionResource: selfReviews}
}

// serveReview says yes to "may I list or watch this in all namespaces?" where the view has something to give.
// Dashboards ask that first, and show nothing after a no. The cluster answers every other review.
func (h *viewHandler) serveReview(w *answer.Writer, r *request) {
	review := peekReview(r)
	q, ok := questionOf(review)
	if !ok || q.Verb == "watch" && r.rules.WhyNotShared(q.GroupResource()) != "" {
		h.pass(w, r)
		return
	}
	resource, err := h.core.scopes.Describe(r.Context(), r.consumer, q.Collection)
	if kube.IsRefusal(err) || err == nil && !resource.HasNamespaces {
		h.pass(w, r)
		return
	}
	if err != nil {
		h.fail(w, r, err)
		return
	}
	q.Consumer, q.Version = r.consumer, resource.Version
	scope, err := h.core.scopes.Mine(r.Context(), q)
	switch {
	case err != nil:
		h.fail(w, r, err)
	case scope.Whole != nil || len(scope.Parts) == 0 && !scope.OfNamespaces:
		h.pass(w, r)
	default:
		review.SetGroupVersionKind(selfReviews.GroupVersion().WithKind("SelfSubjectAccessReview"))
		review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: fmt.Sprintf(
			"watchproxy: the view %q covers %d namespaces", r.view, len(scope.Namespaces.Sorted()))}
		w.Label(source.Proxy, source.ViewReview)
		w.Header().Set("Content-Type", string(wire.JSON))
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(review) // a consumer that has gone needs no answer
	}
}

// peekReview leaves the request's body to be read again. It returns an empty review for one that it can't read.
func peekReview(r *request) *authorizationv1.SelfSubjectAccessReview {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxSelfReviewBytes))
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
	review := &authorizationv1.SelfSubjectAccessReview{}
	if err != nil || len(body) == maxSelfReviewBytes || wire.Unmarshal(body, review) != nil {
		return &authorizationv1.SelfSubjectAccessReview{}
	}
	return review
}

// questionOf reports false unless the review is about a list or a watch of all namespaces.
func questionOf(review *authorizationv1.SelfSubjectAccessReview) (q access.Question, ok bool) {
	a := review.Spec.ResourceAttributes
	if a == nil || a.Namespace+a.Name+a.Subresource != "" || a.Verb != "list" && a.Verb != "watch" {
		return q, false
	}
	q.Verb = a.Verb
	q.GroupVersionResource = schema.GroupVersionResource{Group: a.Group, Version: cmp.Or(a.Version, "*"), Resource: a.Resource}
	var labels, fields string
	if a.LabelSelector != nil {
		labels = a.LabelSelector.RawSelector
	}
	if a.FieldSelector != nil {
		fields = a.FieldSelector.RawSelector
	}
	var err error
	q.Selector, err = query.ParseSelector(labels, fields)
	// The names go into paths.
	target, _ := apipath.Parse(q.Path())
	return q, err == nil && target == apipath.Target{Collection: q.Collection, Plain: true}
}
