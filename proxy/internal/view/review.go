package view

import (
	"cmp"
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// Review says yes to "may I list or watch this in all namespaces?" where the built-in view has something to give,
// and reports whether it has. Dashboards ask that first, and show nothing after a no. The cluster answers the rest.
func (r *Resolver) Review(
	ctx context.Context, caller access.Asker, review *authorizationv1.SelfSubjectAccessReview,
) (answered bool, err error) {
	q, ok := questionOf(review)
	if !ok {
		return false, nil
	}
	resource, err := r.Describe(ctx, caller, q.Collection)
	if kube.IsRefusal(err) {
		return false, nil
	}
	if err != nil || !resource.HasNamespaces {
		return false, err
	}
	q.Version = resource.Version
	request := read.Request{Collection: q.Collection, AuthorizedSelector: q.Selector, Accept: string(wire.JSON), Caller: caller}
	request.Watch, request.Selector = q.Verb == "watch", q.Selector
	request.Preference, _ = wire.Negotiate(request.Accept, true)
	s, err := reader{Resolver: r}.begin(ctx, request)
	if err != nil || s.scope.isWhole || len(s.permits) == 0 && !s.scope.OfNamespaces {
		return false, err
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: fmt.Sprintf(
		"watchproxy: the view %q covers %d namespaces", apipath.MineView, len(s.scope.Namespaces.Sorted()))}
	if request.Watch || s.scope.OfNamespaces { // which only the proxy's credential can read for a tenant
		err = s.tryWatch(ctx)
	}
	if kube.IsRefusal(err) || apierrors.IsBadRequest(err) {
		review.Status, err = authorizationv1.SubjectAccessReviewStatus{Reason: "watchproxy: " + err.Error()}, nil
	}
	return err == nil, err
}

// tryWatch opens the watch that a review asks about, so that the two can't disagree. That also starts its stream.
func (s *scoped) tryWatch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.request.Watch, s.request.ResourceVersion = true, "0"
	w, err := s.open(ctx)
	if err == nil {
		w.Close()
	}
	return err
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
