package multicluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxReviewBytes is far above a question with the longest selectors that are in use.
const maxReviewBytes = 256 << 10

// These are the questions that dashboards ask before they read. Each is a POST, but changes nothing.
const accessReviews, rulesReviews = "selfsubjectaccessreviews", "selfsubjectrulesreviews"

var readVerbs = []string{"get", "list", "watch"}

// reviewAt returns the handler of a review's path, and nil for any other.
func reviewAt(t apipath.Target) func(*exchange) error {
	switch {
	case t.GroupVersion() != authorizationv1.SchemeGroupVersion, t.Namespace != "", t.Name != "":
		return nil
	case t.Resource == accessReviews:
		return serveAccessReview
	case t.Resource == rulesReviews:
		return serveRulesReview
	default:
		return nil
	}
}

func readReview(x *exchange, kind string, review wire.Message) error {
	document, err := io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, maxReviewBytes))
	if err == nil {
		err = wire.Unmarshal(document, review)
	}
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("reading the %s: %v", kind, err))
	}
	review.GetObjectKind().SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind(kind))
	return nil
}

// gatherReviews puts a review to every member, and warns of those that don't answer.
func gatherReviews[T any](x *exchange, review T) (replies[T], error) {
	c := x.call()
	c.body, _ = json.Marshal(review) // a review always encodes
	all := gather(x.fan, briefTimeout, func(ctx context.Context, m Member) (T, http.Header, error) {
		var decided T
		document, header, err := x.read(ctx, m, c)
		if err == nil {
			err = json.Unmarshal(document, &decided)
		}
		return decided, header, err
	})
	if err := all.failure(); err != nil {
		return nil, err
	}
	x.warn(all.warnings())
	return all.answered(), nil
}

// serveAccessReview allows a read if any member allows it, since the fleet then answers it.
func serveAccessReview(x *exchange) error {
	var review authorizationv1.SelfSubjectAccessReview
	if err := readReview(x, "SelfSubjectAccessReview", &review); err != nil {
		return err
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{}
	if asksToWrite(review.Spec) {
		review.Status.Reason = errReadOnly.Error()
		writeJSON(x.w, http.StatusCreated, string(wire.JSON), review)
		return nil
	}

	answers, err := gatherReviews(x, review)
	if err != nil {
		return err
	}
	allowing := slices.DeleteFunc(answers, func(r reply[authorizationv1.SelfSubjectAccessReview]) bool {
		return !r.value.Status.Allowed
	})
	if len(allowing) > 0 {
		review.Status.Allowed, review.Status.Reason = true, "allowed in "+named(allowing.names())
	}
	writeJSON(x.w, http.StatusCreated, string(wire.JSON), review)
	return nil
}

func asksToWrite(spec authorizationv1.SelfSubjectAccessReviewSpec) bool {
	if a := spec.ResourceAttributes; a != nil {
		readable := a.Subresource == "" || slices.Contains(readableSubresources, a.Subresource)
		return !readable || !slices.Contains(readVerbs, a.Verb)
	}
	return spec.NonResourceAttributes != nil && spec.NonResourceAttributes.Verb != "get"
}

// serveRulesReview answers with the rules of all members, each with only its verbs that read.
func serveRulesReview(x *exchange) error {
	var review authorizationv1.SelfSubjectRulesReview
	if err := readReview(x, "SelfSubjectRulesReview", &review); err != nil {
		return err
	}
	review.Status = authorizationv1.SubjectRulesReviewStatus{}
	answers, err := gatherReviews(x, review)
	if err != nil {
		return err
	}
	union := &review.Status
	union.Incomplete = len(answers) < len(x.r.Members)
	for _, r := range answers {
		rules := r.value.Status
		union.Incomplete = union.Incomplete || rules.Incomplete
		union.ResourceRules = uniteRules(union.ResourceRules, rules.ResourceRules, readVerbs,
			func(rule *authorizationv1.ResourceRule) *[]string { return &rule.Verbs })
		union.NonResourceRules = uniteRules(union.NonResourceRules, rules.NonResourceRules, []string{"get"},
			func(rule *authorizationv1.NonResourceRule) *[]string { return &rule.Verbs })
	}
	writeJSON(x.w, http.StatusCreated, string(wire.JSON), review)
	return nil
}

// uniteRules adds those of a member's rules that are new, once they have been narrowed to the served verbs.
func uniteRules[R any](union, rules []R, served []string, verbsOf func(*R) *[]string) []R {
	var narrowed []R
	for _, rule := range rules {
		verbs := verbsOf(&rule)
		granted := *verbs
		*verbs = slices.DeleteFunc(slices.Clone(served), func(verb string) bool {
			return !slices.Contains(granted, verb) && !slices.Contains(granted, "*")
		})
		if len(*verbs) > 0 {
			narrowed = append(narrowed, rule)
		}
	}
	return unite(union, narrowed, func(rule R) string { return fmt.Sprintf("%#v", rule) }, func(*R, R) {})
}
