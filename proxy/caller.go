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

// caller is an exchange, as Readers know it. It is an access.Asker.
type caller struct{ x *exchange }

func (c caller) RoundTrip(r *http.Request) (*http.Response, error) {
	return c.x.charge.send(c.x.consumer, r)
}

func (c caller) Charged(t http.RoundTripper) http.RoundTripper { return charged{&c.x.charge, t} }

func (c caller) Consumer() *identity.Consumer { return c.x.consumer }
func (c caller) Key() string                  { return c.x.consumer.Key }
func (c caller) Connection() string           { return c.x.in.RemoteAddr }
func (c caller) End(cause error)              { c.x.end(cause) }

func (c caller) Interrupt() {
	c.x.end(errNoRoom)
	c.x.w.Interrupt()
}

// AwaitTurn goes by the name of the consumer's user. A token's own word on that counts once the cluster accepts it.
func (c caller) AwaitTurn(ctx context.Context, work status.Work, size int, queued func()) (release func(), err error) {
	x := c.x
	// A leader that can't follow its Lease stops working, which costs more than any list.
	isLease := x.collection.Group == coordinationv1.GroupName
	if isLease || fair.IsSmall(work, size) {
		return func() {}, nil
	}
	x.charge.proveIfAccepted()
	whole := x.charge.whole
	if whole == nil || !fair.IsLocal(work) {
		return x.awaitTurn(ctx, work, size, queued)
	}
	// The fleet's parts wait for each other, and are written as one. So they take one turn.
	whole.charge.turn.Lock()
	defer whole.charge.turn.Unlock()
	if !whole.charge.hasTurn {
		if release, err = x.awaitTurn(ctx, work, size, queued); err != nil {
			return nil, err
		}
		whole.charge.hasTurn = true
		context.AfterFunc(whole.ctx, release)
	}
	return func() {}, nil
}

func (x *exchange) awaitTurn(ctx context.Context, work status.Work, size int, queued func()) (release func(), err error) {
	b := x.backend
	renamed := make(chan string, 1)
	if b.access.HasAccepted(x.consumer) {
		b.names.Resolve(x.consumer, x.collection.Prefix, func(name string) { renamed <- name })
	}
	return b.scheduler.Admit(ctx, fair.Job{
		Work: work, Size: size, User: b.names.Known(x.consumer), Renamed: renamed,
		Timeout: timeoutOf(x.in), Queued: queued,
	})
}
