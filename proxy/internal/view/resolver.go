package view

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

// parallelReviews lets 500 namespaces be reviewed in under ten round trips.
const parallelReviews = 64

var (
	// errOvertaken fails a read whose scope did not last until it could be answered.
	errOvertaken = &diagnosis.Problem{
		Kind: diagnosis.Other, Cause: "the consumer's rights or the view changed during the request",
		Cure: "Ask again.",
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
	// Memory returns a hold for a list that is put together from the cluster's, for the request that has this context.
	Memory func(context.Context) *fair.Hold
	// Charge counts what views remember.
	Charge func(delta int64)
	Health func() *cluster.Health
	// Draining is the cause with which watches end at a shutdown.
	Draining error
	// Starting returns an error while the server may be starting, and so may refuse what it will allow.
	Starting func(context.Context) error
	Panicked func(cause any)
}

// Resolver finds the scopes of one cluster. It is safe for concurrent use.
type Resolver struct {
	Options
	*Discovery
	ledger     *ledger
	tasks      *task.Group
	selections *selections

	mu       sync.Mutex
	monitors map[monitorKey]*monitor
}

// NewResolver starts nothing.
func NewResolver(opts Options) *Resolver {
	r := &Resolver{
		Options: opts, Discovery: NewDiscovery(), ledger: newLedger(opts.Charge), tasks: task.NewGroup(opts.Panicked),
		monitors: map[monitorKey]*monitor{},
	}
	r.selections = &selections{Options: &r.Options, tasks: r.tasks, trackers: map[*Definition]*tracker{}}
	return r
}

// Run forgets idle readers until ctx ends, and then stops following scopes.
func (r *Resolver) Run(ctx context.Context) {
	defer r.ledger.close()
	defer r.tasks.Close()
	for backoff.Sleep(ctx, time.Minute) {
		r.ledger.sweep()
	}
}

var errDown = &diagnosis.Problem{
	Kind: diagnosis.Unavailable, Cause: "the view needs an access check, and the cluster is down", Cure: "Ask again.",
}

// checkEach asks the questions, and returns nil in the place of each that the cluster refuses.
func (r *Resolver) checkEach(ctx context.Context, questions ...access.Question) (permits, error) {
	if len(questions) == 0 {
		return nil, nil
	}
	// A refusal counts only if the server was ready before it was asked.
	var unready error = errDown
	if !r.Health().IsDown() {
		unready = r.Starting(ctx)
	}
	found := make(permits, len(questions))
	checks, ctx := errgroup.WithContext(ctx)
	check := func(i int) (err error) {
		if err = ctx.Err(); err != nil {
			return err
		}
		var verdict access.Verdict
		switch found[i], verdict = r.Access.Check(ctx, questions[i]); {
		case verdict == access.Allowed:
			return nil
		case unready != nil, verdict == access.Denied:
			return unready
		case verdict == access.Unauthenticated:
			return apierrors.NewUnauthorized("Unauthorized")
		default:
			return errNoVerdict
		}
	}
	checks.SetLimit(parallelReviews)
	var err error
	// The first review goes alone, since it may show that the credential is still good, and so spare the others.
	for i, hasAsked := 0, false; i < len(questions) && err == nil; i++ {
		if isKnown := r.Access.Knows(questions[i]); isKnown || !hasAsked {
			hasAsked, err = hasAsked || !isKnown, check(i)
		} else {
			checks.Go(func() error { return check(i) })
		}
	}
	return found, cmp.Or(checks.Wait(), err)
}
