package proxy

import (
	"context"
	"net/http"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

var errNoRoom = apierrors.NewResourceExpired(
	"watchproxy needs the memory that it was holding for this read (see --max-cache-bytes): list again")

// caller is a request, as Readers know it. It is an access.Asker.
type caller struct{ r *request }

func (c caller) RoundTrip(r *http.Request) (*http.Response, error) {
	return c.r.charge.send(c.r.consumer, r)
}

func (c caller) Charged(t http.RoundTripper) http.RoundTripper { return charged{&c.r.charge, t} }

func (c caller) Consumer() *identity.Consumer { return c.r.consumer }
func (c caller) Key() string                  { return c.r.consumer.Key }
func (c caller) Connection() string           { return c.r.RemoteAddr }
func (c caller) End(cause error)              { c.r.end(cause) }

func (c caller) Interrupt() {
	c.r.end(errNoRoom)
	c.r.w.Interrupt()
}

// AwaitTurn goes by the name of the consumer's user. A token's own word on that counts once the cluster accepts it.
func (c caller) AwaitTurn(ctx context.Context, work status.Work, size int, queued func()) (release func(), err error) {
	r := c.r
	// A leader that can't follow its Lease stops working, which costs more than any list.
	isLease := r.plan.Target.Group == coordinationv1.GroupName
	if isLease || fair.IsSmall(work, size) {
		return func() {}, nil
	}
	r.charge.proveIfAccepted()
	whole := r.charge.whole
	if whole == nil || !fair.IsLocal(work) {
		return r.awaitTurn(ctx, work, size, queued)
	}
	// The fleet's parts wait for each other, and are written as one. So they take one turn.
	whole.charge.turn.Lock()
	defer whole.charge.turn.Unlock()
	if !whole.charge.hasTurn {
		if release, err = r.awaitTurn(ctx, work, size, queued); err != nil {
			return nil, err
		}
		whole.charge.hasTurn = true
		context.AfterFunc(whole.Context(), release)
	}
	return func() {}, nil
}

func (r *request) awaitTurn(ctx context.Context, work status.Work, size int, queued func()) (release func(), err error) {
	b := r.backend
	renamed := make(chan string, 1)
	if b.access.HasAccepted(r.consumer) {
		b.names.Resolve(r.consumer, r.plan.Target.Prefix, func(name string) { renamed <- name })
	}
	return b.scheduler.Admit(ctx, fair.Job{
		Work: work, Size: size, User: b.names.Known(r.consumer), Renamed: renamed,
		Timeout: r.plan.Options.RequestTimeout, Queued: queued,
	})
}
