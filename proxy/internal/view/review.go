package view

import (
	"cmp"
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Review says yes to "may I list or watch this in all namespaces?" where the built-in view has something to give,
// and reports whether it has. Dashboards ask that first, and show nothing after a no. The cluster answers the rest.
func (r *Resolver) Review(
	ctx context.Context, consumer *identity.Consumer, review *authorizationv1.SelfSubjectAccessReview,
) (answered bool, err error) {
	q, ok := questionOf(review)
	if !ok || q.Verb == "watch" && r.Rules().WhyNotShared(q.GroupResource()) != "" {
		return false, nil
	}
	resource, err := r.Describe(ctx, consumer, q.Collection)
	if kube.IsRefusal(err) {
		return false, nil
	}
	if err != nil || !resource.HasNamespaces {
		return false, err
	}
	q.Consumer, q.Version = consumer, resource.Version
	scope, err := r.mine(ctx, q)
	if err != nil || scope.Whole != nil || len(scope.Parts) == 0 && !scope.OfNamespaces {
		return false, err
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: fmt.Sprintf(
		"watchproxy: the view %q covers %d namespaces", apipath.MineView, len(scope.Namespaces.Sorted()))}
	return true, nil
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
