package proxy

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// gate stands between a watcher and its consumer. It lets through the events that came on the consumer's own
// credential, and the shared ones that the consumer's access decision covers.
type gate struct {
	watcher feed
	lease   *access.Lease
	// held is nil unless events have been kept back, and nothing has been let through since.
	held atomic.Pointer[heldEvents]
}

// feed is the part of a cache.Watcher that a gate uses.
type feed interface {
	Next() (*wire.Batch, error)
	Lag() (events int, age time.Duration)
	Unshare(source.Reason)
	Share()
}

type heldEvents struct {
	count   int
	arrived time.Time
}

// newGate keeps the permit current until close. It calls end if the right is lost.
func newGate(checker *access.Checker, permit *access.Permit, watcher feed, end func(error)) *gate {
	return &gate{watcher: watcher, lease: checker.Hold(permit, access.Watch{
		End: end, Unshare: func() { watcher.Unshare(source.AccessUnknown) }, Share: watcher.Share,
	})}
}

// next returns the next events that may be sent.
func (g *gate) next(ctx context.Context) (*wire.Batch, error) {
	// A watcher that has been unshared drops the batch, and fetches its events on the consumer's credential.
	// But it can't leave a shared stream in the midst of its initial events, and then gives the batch again.
	for range 2 {
		batch, err := g.watcher.Next()
		if err != nil {
			return nil, err
		}
		covered := !batch.Shared || g.lease.Covers(batch.Arrived)
		if !covered {
			g.held.Store(&heldEvents{batch.Len(), batch.Arrived})
			covered, err = g.lease.Await(ctx, batch.Arrived)
		}
		if err != nil {
			return nil, err
		}
		if covered {
			g.held.Store(nil)
			return batch, nil
		}
	}
	return nil, apierrors.NewServiceUnavailable("the cluster answers none of watchproxy's access checks " +
		"for this watch, whose initial events are therefore incomplete: list again")
}

// lag is how far the consumer is behind, with the events that are kept back. Any goroutine may ask.
func (g *gate) lag() (events int, age time.Duration) {
	events, age = g.watcher.Lag()
	if held := g.held.Load(); held != nil {
		events, age = events+held.count, max(age, time.Since(held.arrived))
	}
	return events, age
}

func (g *gate) close() { g.lease.Release() }
