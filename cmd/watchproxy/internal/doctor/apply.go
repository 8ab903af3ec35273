package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// applyVerbs are what Flux does to an object: compare, apply, wait and prune.
var applyVerbs = []string{"patch", "get", "list", "create", "delete"}

// checkApply asks by access review, since only the consumer knows what it would write.
func (e *exam) checkApply(ctx context.Context, c client, resources []resource) {
	if len(resources) == 0 {
		return
	}
	verbs := applyVerbs
	if len(e.Resources) == 0 {
		verbs = verbs[:1] // enough for a survey of every kind
	}
	type verdict struct {
		denied  []diagnosis.Right
		failure *failure
	}
	verdicts := each(resources, func(r resource) (v verdict) {
		for _, verb := range verbs {
			right := diagnosis.Right{Verb: verb, Resource: r.GroupResource(), Namespace: e.Namespace}
			var allowed bool
			if allowed, v.failure = c.may(ctx, right); v.failure != nil {
				break
			}
			if !allowed {
				v.denied = append(v.denied, right)
			}
		}
		return v
	})
	var refused refusals
	for i, v := range verdicts {
		switch {
		case v.failure != nil && v.failure.isMissing():
			e.note("apply", "The cluster answers no access reviews, so the right to apply is not checked.")
			return
		case v.failure != nil:
			e.fault("apply", v.failure.Fault)
			return
		case len(v.denied) > 0:
			refused.add(cmp.Or(e.As, e.user), resources[i].GroupResource(), v.denied...)
		}
	}
	if len(refused.resources) == 0 {
		e.ok("apply", fmt.Sprintf("May apply %s %s.", count(len(resources), "resource"), e.scope()))
		return
	}
	f, level := refused.fault(c, "apply", e.scope()), LevelFault
	f.Cure = "Flux needs get, list, create, patch and delete on all that it manages."
	if len(e.Resources) == 0 {
		f.Manifest = ""
		f.Cure += " For a manifest, name those kinds with --resource, and Flux's user with --as."
		if len(refused.resources) < len(resources) {
			level = LevelNote
		}
	}
	e.add("apply", level, f, nil)
}

func (c client) may(ctx context.Context, right diagnosis.Right) (bool, *failure) {
	review := authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: right.Verb, Group: right.Resource.Group, Resource: right.Resource.Resource, Namespace: right.Namespace,
	}
	body, _ := json.Marshal(review) // it has only strings
	reviews := schema.GroupResource{Group: authorizationv1.GroupName, Resource: "selfsubjectaccessreviews"}
	f := c.do(ctx, create(reviews, body), &review)
	return review.Status.Allowed, f
}

// checkAdmission looks for a dead admission webhook with a dry run. Any other refusal says nothing of webhooks.
func (e *exam) checkAdmission(ctx context.Context, c client) {
	namespace := cmp.Or(e.Namespace, e.entry.Namespace, "default")
	dryRun := call{
		Attempt: diagnosis.Attempt{
			Verb: "create", Resource: schema.GroupResource{Resource: "configmaps"}, Namespace: namespace,
			Path: "/api/v1/namespaces/" + namespace + "/configmaps",
		},
		method: http.MethodPost, query: "dryRun=All", contentType: "application/json",
		body: []byte(`{"metadata":{"generateName":"watchproxy-doctor-"}}`),
	}
	if f := c.do(ctx, dryRun, nil); f == nil {
		e.ok("admission", fmt.Sprintf("A dry run of a ConfigMap in namespace %q passes.", namespace))
	} else if f.Kind == diagnosis.Webhook {
		e.fault("admission", f.Fault)
	}
}
