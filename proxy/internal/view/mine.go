package view

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

// maxUnbound bounds the reviews that one request costs for namespaces that no binding names.
const maxUnbound = 100

// dateTimeout is how long a consumer that needs no bindings waits for them.
const dateTimeout = 2 * time.Second

var (
	errNoBindings = &diagnosis.Problem{
		Kind:  diagnosis.RBAC,
		Cause: "the view needs the cluster's RoleBindings, and watchproxy can't read them",
		Cure: "Let watchproxy's own credential list and watch rolebindings.rbac.authorization.k8s.io. " +
			"It tries again every two minutes.",
	}
	errNoSelfReview = &diagnosis.Problem{
		Kind:  diagnosis.NotFound,
		Cause: "the view must ask for the consumer's groups by a SelfSubjectReview, which the cluster doesn't serve",
		Cure:  "That takes Kubernetes 1.28 or later.",
	}
)

// mine returns the namespaces in which the cluster allows what a cluster-wide question asks.
// For the Namespaces themselves, it returns those in which a RoleBinding names the consumer.
func (r *Resolver) mine(ctx context.Context, q access.Question, held *Scope) (*Scope, permits, error) {
	// The right to read can depend on the selectors.
	what := fmt.Sprintf("%q", []string{q.Prefix, q.GroupResource().String(), q.Selector.Labels, q.Selector.Fields})
	reader := digestOf(apipath.MineView, "key", q.Consumer.Key, what)
	var listed *Scope
	if held == nil && q.Verb == "watch" && q.Resumes {
		listed = r.ledger.last(reader, "list")
	}
	if last := r.ledger.last(reader, q.Verb); held == nil && r.isReusable(last) {
		if !last.isWhole && listed.hasParts(last.allowed) {
			return last, nil, nil
		}
		if found, err := r.checkEach(ctx, last.questions(q)...); err != nil || !slices.Contains(found, nil) {
			return last, found, err
		}
	}

	s, err := r.search(ctx, q, held, listed)
	// A refusal from an authorizer that has yet to see a new binding would stand until the next change.
	if err == nil && s.wasRefused && s.found.Before(s.reach.Settled()) {
		backoff.Sleep(ctx, time.Until(s.reach.Settled()))
		s, err = r.search(ctx, q, held, listed)
	}
	if err != nil {
		return nil, nil, err
	}
	s.reader, s.alias, s.verb, s.content = reader, reader, q.Verb, digestOf(describe(s.Namespaces), describe(s.allowed))
	limits := r.Rules().Settings
	// The user's groups may be one ReadTTL old already, and the check needs time too.
	s.refresh = max(limits.ReadTTL, limits.RBACDecisionTTL-2*limits.ReadTTL)
	if s.isBeyondRBAC || s.wasRefused && !s.OfNamespaces {
		s.refresh = min(limits.AuthorizationTTL, time.Minute) // the objects don't tell all
	}
	if s.reach.Reach != nil {
		s.alias, s.state, s.bindings = digestOf(apipath.MineView, "user", s.reach.User, what), s.reach.State, s.reach.Reach
	}
	if s.reach.Reach != nil && s.isWhole == s.reach.Everywhere { // or else the bindings don't explain it
		if s.changed = s.reach.Changed; !s.isBeyondRBAC && !s.reach.HasOwnGroups {
			s.since = max(s.changed, s.reach.Horizon)
		}
	}
	return s.Scope, s.permits, nil
}

// isReusable reports whether a new read may rest on the refusals and the user behind a scope. It still needs permits,
// and in an outage only they can tell how old its credential's last check is.
func (r *Resolver) isReusable(s *Scope) bool {
	if s == nil || s.inDoubt() {
		return false
	}
	hasPermits := s.isWhole || len(s.allowed.Sorted()) > 0
	return time.Since(s.found) < r.Rules().Settings.ReadTTL || hasPermits && r.Health().IsDown()
}

// hasParts reports whether the cluster has allowed a list in just those namespaces. The scope may be nil.
// A watch that goes on from there leaves the review of each until it has an event to send, which many never do.
func (s *Scope) hasParts(namespaces *query.Namespaces) bool {
	return s != nil && !s.isWhole && !s.OfNamespaces && slices.Equal(s.allowed.Sorted(), namespaces.Sorted())
}

// questions are those that the cluster has allowed.
func (s *Scope) questions(q access.Question) []access.Question {
	if s.isWhole {
		return []access.Question{q}
	}
	return s.partQuestions(q, s.allowed.Sorted())
}

func (s *Scope) partQuestions(q access.Question, namespaces []string) []access.Question {
	questions := slices.Repeat([]access.Question{q}, len(namespaces))
	for i, namespace := range namespaces {
		if s.OfNamespaces {
			questions[i] = access.Question{Consumer: q.Consumer, Verb: "get", Collection: q.Collection, Name: namespace}
		} else {
			questions[i].Namespace = namespace
		}
	}
	return questions
}

// search is a scope that is being found.
type search struct {
	*Scope
	permits permits
	reach   access.Reach
	// wasRefused is set if the cluster has refused something that a binding may give.
	wasRefused, isBeyondRBAC bool
}

func (r *Resolver) search(ctx context.Context, q access.Question, held, listed *Scope) (s search, err error) {
	s.Scope = &Scope{OfNamespaces: q.GroupResource() == namespacesResource, isWhole: held != nil && held.isWhole}
	s.found = time.Now()
	if held != nil && !held.isWhole && r.hasLostPart(ctx, held) {
		return s, ErrChanged
	}
	// The question about the whole also shows that the credential is good, which a list may just have done.
	isJustListed := listed != nil && !listed.isWhole && time.Since(listed.found) < r.Rules().Settings.ReadTTL
	if !s.isWhole && !isJustListed {
		if s.permits, err = r.checkEach(ctx, q); err != nil {
			return s, err
		}
		s.isWhole = s.permits[0] != nil
	}
	s.reach, err = r.reach(ctx, q, s.isWhole)
	switch {
	case s.isWhole: // the bindings would only have dated the scope
		return s, nil
	case err == nil && s.reach.IsExact && !s.reach.Everywhere &&
		listed.hasParts(query.NewNamespaces(s.reach.Namespaces...)) && r.Access.IsRBACOnly(ctx):
		s.Namespaces, s.allowed, s.permits = listed.allowed, listed.allowed, nil
		return s, nil
	case isJustListed:
		return r.search(ctx, q, held, nil)
	case err != nil:
		return s, explainReach(err)
	default:
		err = r.findParts(ctx, &s, q, held)
		return s, err
	}
}

// hasLostPart reports whether the bindings alone show that a namespace has gone, which then needs no review.
func (r *Resolver) hasLostPart(ctx context.Context, held *Scope) bool {
	reach := held.bindings.Again()
	if reach == nil {
		return false
	}
	bound := query.NewNamespaces(reach.Namespaces...)
	isLost := func(namespace string) bool { return !bound.Has(namespace) }
	return slices.ContainsFunc(held.Namespaces.Sorted(), isLost) && r.Access.IsRBACOnly(ctx)
}

func (r *Resolver) reach(ctx context.Context, q access.Question, isOptional bool) (access.Reach, error) {
	if isOptional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, dateTimeout)
		defer cancel()
	}
	return r.Access.Reach(ctx, q)
}

func explainReach(err error) error {
	switch {
	case errors.Is(err, rbac.ErrNotFollowed):
		return errNoBindings
	case kube.Code(err) == http.StatusNotFound:
		return errNoSelfReview
	default:
		return err
	}
}

// findParts asks about each namespace in which the consumer may have the right, and is not held to have it.
func (r *Resolver) findParts(ctx context.Context, s *search, q access.Question, held *Scope) (err error) {
	bound := query.NewNamespaces(s.reach.Namespaces...)
	unknown := slices.Clone(bound.Sorted())
	if s.isBeyondRBAC = !r.Access.IsRBACOnly(ctx); s.isBeyondRBAC {
		if unknown, err = r.withUnbound(ctx, unknown); err != nil {
			return err
		}
	}
	var allowed []string
	if held != nil {
		allowed, unknown = slices.Clone(held.allowed.Sorted()), slices.DeleteFunc(unknown, held.allowed.Has)
	}
	found, err := r.checkEach(ctx, s.partQuestions(q, unknown)...)
	if err != nil {
		return err
	}
	s.permits, s.wasRefused = nil, s.reach.Everywhere || !s.reach.IsExact
	for i, permit := range found {
		if permit != nil {
			allowed, s.permits = append(allowed, unknown[i]), append(s.permits, permit)
		} else if bound.Has(unknown[i]) {
			s.wasRefused = true
		}
	}
	s.allowed = query.NewNamespaces(allowed...)
	// What a selector picked would give away the labels of the Namespaces that the consumer may not get.
	if s.Namespaces = s.allowed; s.OfNamespaces && !q.Selector.IsMutable() {
		s.Namespaces = query.NewNamespaces(append(allowed, bound.Sorted()...)...)
	}
	return nil
}

// everyNamespace picks them all, for as long as the proxy runs.
var everyNamespace = &Definition{Replaced: context.Background()}

// withUnbound adds the namespaces that no binding names, since another authorizer may grant any of them.
func (r *Resolver) withUnbound(ctx context.Context, bound []string) ([]string, error) {
	problem := &diagnosis.Problem{
		Kind:  diagnosis.RBAC,
		Cause: "an authorizer other than RBAC may grant any namespace, and ",
		Cure:  "If only RBAC decides who may read, set --assume rbac-only.",
	}
	all, err := r.selections.await(ctx, everyNamespace)
	if err != nil {
		problem.Cause += "watchproxy can't list them"
		problem.Cure += " Otherwise let watchproxy's own credential list and watch namespaces."
		return nil, problem
	}
	candidates := query.NewNamespaces(slices.Concat(bound, all.namespaces.Sorted())...).Sorted()
	if len(candidates) > len(bound)+maxUnbound {
		problem.Cause += fmt.Sprintf("there are over %d to ask about", maxUnbound)
		return nil, problem
	}
	return candidates, nil
}
