package view

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

// parallelRequests is how many namespaces one request has reviewed, or listed, at a time.
const parallelRequests = 8

// maxUnbound bounds the reviews that one request costs for namespaces that no binding names.
const maxUnbound = 100

// dateTimeout is how long a consumer that needs no bindings waits for them.
const dateTimeout = 2 * time.Second

var (
	// errOvertaken fails a read whose scope did not last until it could be answered.
	errOvertaken = &diagnosis.Problem{
		Kind: diagnosis.Other, Cause: "the consumer's rights or the view changed during the request",
		Cure: "Ask again.",
	}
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
	errNoVerdict = &diagnosis.Problem{
		Kind:  diagnosis.Unavailable,
		Cause: "the cluster did not answer one of the view's access checks",
		Cure:  "If this lasts, run `watchproxy doctor`.",
	}
)

// Options describe one cluster.
type Options struct {
	// Cache is what views narrow. It checks no rights.
	Cache  read.Reader
	Access *access.Checker
	Rules  func() read.Rules
	Own    read.Own
	// Observe wraps the transport of a list that goes to the cluster.
	Observe func(http.RoundTripper) http.RoundTripper
	// Memory is for the lists that are put together from the cluster's.
	Memory *budget.Pool
	// Starting returns an error while the server may be starting, and so may refuse what it will allow.
	Starting func(context.Context) error
	Panicked func(cause any)
}

// Resolver finds the scopes of one cluster. It is safe for concurrent use.
type Resolver struct {
	Options
	*Discovery
	*Ledger
	selections *selections
}

// NewResolver starts nothing.
func NewResolver(opts Options) *Resolver {
	r := &Resolver{Options: opts, Discovery: NewDiscovery(), Ledger: NewLedger()}
	r.selections = &selections{Options: &r.Options, tasks: task.NewGroup(opts.Panicked), trackers: map[*Definition]*tracker{}}
	return r
}

// Run waits for ctx to end, and then stops following namespaces.
func (r *Resolver) Run(ctx context.Context) {
	<-ctx.Done()
	r.selections.tasks.Close()
}

// mine returns the namespaces in which the cluster allows what a cluster-wide question asks.
// For the Namespaces themselves, it returns those in which a RoleBinding names the consumer.
func (r *Resolver) mine(ctx context.Context, q access.Question) (*Scope, error) {
	began := time.Now()
	whole, err := r.check(ctx, q)
	if err != nil {
		return nil, err
	}
	reach, err := r.reach(ctx, q, whole != nil)
	if whole == nil && err != nil {
		return nil, explainReach(err)
	}
	// A refusal from an authorizer that has yet to see a new binding would stand until the next change.
	if whole == nil && began.Before(reach.Settled()) {
		backoff.Sleep(ctx, time.Until(reach.Settled()))
		if whole, err = r.check(ctx, q); err != nil {
			return nil, err
		}
	}

	s := &Scope{Whole: whole, OfNamespaces: q.GroupResource() == namespacesResource}
	if whole == nil { // for the whole, the bindings would only have dated the scope
		if err := r.findParts(ctx, s, q, reach); err != nil {
			return nil, err
		}
	}
	// The right to read can depend on the selectors.
	read := fmt.Sprintf("%q", []string{q.Prefix, q.GroupResource().String(), q.Selector.Labels, q.Selector.Fields})
	s.origin = origin{
		reader: digestOf(apipath.MineView, "key", q.Consumer.Key, read), verb: q.Verb,
		content: digestOf(describe(s.Namespaces), describe(s.readable)),
	}
	s.origin.user = s.origin.reader
	if reach.Reach != nil {
		s.origin.user = digestOf(apipath.MineView, "user", reach.User, read)
		s.origin.serial, s.origin.since, s.origin.isDated = reach.Serial, reach.Version, !s.IsBeyondRBAC
		s.origin.outdated = reach.Outdated
	}
	return s, nil
}

func (r *Resolver) reach(ctx context.Context, q access.Question, isOptional bool) (access.Reach, error) {
	if isOptional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, dateTimeout)
		defer cancel()
	}
	return r.Access.Reach(ctx, q)
}

func inNamespace(q access.Question) func(string) access.Question {
	return func(namespace string) access.Question {
		part := q
		part.Namespace = namespace
		return part
	}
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

// findParts asks about each namespace in which the consumer may have the right.
func (r *Resolver) findParts(ctx context.Context, s *Scope, q access.Question, reach access.Reach) (err error) {
	candidates := reach.Candidates
	if s.OfNamespaces {
		candidates = reach.Bound
	}
	if s.IsBeyondRBAC = !r.Access.IsRBACOnly(ctx); s.IsBeyondRBAC {
		if candidates, err = r.withUnbound(ctx, candidates); err != nil {
			return err
		}
	}
	if s.OfNamespaces {
		return r.findNamespaces(ctx, s, q, reach.Bound, candidates)
	}
	s.Namespaces, s.Parts, err = r.checkEach(ctx, candidates, inNamespace(q))
	return err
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

func (r *Resolver) findNamespaces(ctx context.Context, s *Scope, q access.Question, bound, candidates []string) (err error) {
	s.readable, s.Parts, err = r.checkEach(ctx, candidates, func(name string) access.Question {
		return access.Question{Consumer: q.Consumer, Verb: "get", Collection: q.Collection, Name: name}
	})
	if err != nil {
		return err
	}
	s.Namespaces = query.NewNamespaces(slices.Concat(bound, s.readable.Sorted())...)
	if q.Selector.IsMutable() {
		s.Namespaces = s.readable // what a selector picked would give the labels of the others away
	}
	return nil
}

// check returns nil for a question that the cluster refuses.
func (r *Resolver) check(ctx context.Context, q access.Question) (*access.Permit, error) {
	starting := r.Starting(ctx)
	permit, verdict := r.Access.Check(ctx, q)
	switch {
	case verdict == access.Allowed:
		return permit, nil
	case starting != nil:
		return nil, starting
	case verdict == access.Denied:
		return nil, nil
	case verdict == access.Unauthenticated:
		return nil, apierrors.NewUnauthorized("Unauthorized")
	default:
		return nil, errNoVerdict
	}
}

// checkEach asks a question for each namespace, and returns those for which it is allowed.
func (r *Resolver) checkEach(
	ctx context.Context, namespaces []string, question func(namespace string) access.Question,
) (*query.Namespaces, []*access.Permit, error) {
	namespaces = query.NewNamespaces(namespaces...).Sorted()
	permits := make([]*access.Permit, len(namespaces))
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(parallelRequests)
	for i, namespace := range namespaces {
		checks.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				permits[i], err = r.check(ctx, question(namespace))
			}
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return nil, nil, err
	}
	var allowed []string
	for i, permit := range permits {
		if permit != nil {
			allowed = append(allowed, namespaces[i])
		}
	}
	permits = slices.DeleteFunc(permits, func(p *access.Permit) bool { return p == nil })
	return query.NewNamespaces(allowed...), permits, nil
}
