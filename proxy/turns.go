package proxy

import (
	"context"
	"errors"
	"math/rand/v2"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

// turns puts a request's costly work before the scheduler, under the name of its user.
// It is only for requests that have a permit, since a token's own word on its name counts once the cluster accepts it.
type turns struct {
	scheduler *fair.Scheduler
	names     *identity.Names
}

// await returns when it is the request's turn. If that is not at once, it first calls queued, which may be nil.
func (t turns) await(
	ctx context.Context, r *request, work status.Work, size int, queued func(),
) (release func(), err error) {
	// A leader that can't follow its Lease stops working, which costs more than any list.
	isLease := r.plan.Target.Group == coordinationv1.GroupName
	if isLease || fair.IsSmall(work, size) {
		return func() {}, nil
	}
	renamed := make(chan string, 1)
	t.names.Resolve(r.consumer, r.plan.Target.Prefix, func(name string) { renamed <- name })
	return t.scheduler.Admit(ctx, fair.Job{
		Work: work, Size: size, User: t.names.Known(r.consumer), Renamed: renamed,
		Timeout: r.plan.Options.RequestTimeout, Queued: queued,
	})
}

// refuseIfBusy answers a request that got no turn, and reports whether the error was that.
func refuseIfBusy(w *answer.Writer, err error) bool {
	refusal, refused := errors.AsType[*fair.Refusal](err)
	if refused {
		seconds := 1 + rand.N(limitRetryAfter) // those who are refused together must not come back together
		w.Refuse(source.OverLimit, apierrors.NewTooManyRequests(refusal.Error(), seconds))
	}
	return refused
}
