package access

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// slowSend is how long a consumer may take over one batch before that counts as lag.
const slowSend = time.Second

var errUnconfirmed = apierrors.NewServiceUnavailable(
	"the cluster answers none of watchproxy's access checks for this watch, which can't go on without one: list again")

// gate stands between a watch and its consumer. It lets through the events that came on the consumer's own
// credential, and the others while every one of its permits covers them. It keeps those current, and ends the
// caller's request if a right is lost.
type gate struct {
	read.Watch
	pass *pass
	// parts takes the place of the pass if all events come on the proxy's credential, even those of a dedicated watch.
	parts *Parts
	// held is nil unless events have been kept back, and nothing has been let through since.
	held atomic.Pointer[heldEvents]
	// sending counts the events that Next has given, until it is called again. They were given at sendingSince,
	// which is measured from opened so that it needs no allocation.
	sending, sendingSince atomic.Int64
	opened                time.Time
}

type heldEvents struct {
	count   int
	arrived time.Time
}

// Gate guards a watch that the permit covers whole. While that can't be renewed, the watch moves to the consumer's
// own credential, where the cluster checks it.
func (c *Checker) Gate(w read.Watch, caller read.Caller, permit *Permit) read.Watch {
	sharing, _ := w.(read.Sharing)
	return &gate{Watch: w, pass: c.hold(permit, control{caller.End, sharing}), opened: time.Now()}
}

func (g *gate) Next(ctx context.Context, batch *wire.Batch) error {
	g.sending.Store(0)
	// A watch that has been unshared drops a batch that it is given back, and fetches those events on the consumer's
	// credential. But it can't leave a stream in the midst of its initial events, and then gives the batch again.
	for range 2 {
		if err := g.Watch.Next(ctx, batch); err != nil || batch.Len() == 0 {
			return err
		}
		if covered, err := g.await(ctx, batch); covered || err != nil {
			return err
		}
		if g.parts != nil {
			break
		}
	}
	return errUnconfirmed
}

// await reports whether a batch may be sent, and waits a while for that.
func (g *gate) await(ctx context.Context, batch *wire.Batch) (covered bool, err error) {
	arrived := batch.Arrived
	if !batch.Shared {
		arrived = time.Now()
	}
	var passes []*pass
	if g.parts != nil {
		passes = g.parts.all()
	} else if batch.Shared {
		passes = []*pass{g.pass}
	}
	for _, p := range passes {
		if p.Covers(arrived) {
			continue
		}
		g.held.Store(&heldEvents{batch.Len(), arrived})
		if covered, err := p.Await(ctx, arrived); !covered {
			return false, err
		}
	}
	g.held.Store(nil)
	g.sendingSince.Store(int64(time.Since(g.opened)))
	g.sending.Store(int64(batch.Len()))
	return true, nil
}

// Status counts the events that are kept back as lag, and those that the consumer is slow to take.
func (g *gate) Status() read.Status {
	s := g.Watch.Status()
	if held := g.held.Load(); held != nil {
		s.LagEvents, s.Lag = s.LagEvents+held.count, max(s.Lag, time.Since(held.arrived))
	}
	sending := int(g.sending.Load())
	if waited := time.Since(g.opened) - time.Duration(g.sendingSince.Load()); sending > 0 && waited >= slowSend {
		s.LagEvents, s.Lag = s.LagEvents+sending, max(s.Lag, waited)
	}
	return s
}

func (g *gate) Close() {
	if g.pass != nil {
		g.pass.Release()
	}
	g.Watch.Close()
}
