package proxy

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// slowSend is how long a consumer may take over one batch before that counts as lag.
const slowSend = time.Second

// gate stands between a watcher and its consumer. It lets through the events that came on the consumer's own
// credential, and the shared ones that the consumer's access decision covers.
type gate struct {
	watcher feed
	end     func(error)
	lease   atomic.Pointer[access.Lease]
	// held is nil unless events have been kept back, and nothing has been let through since.
	held atomic.Pointer[heldEvents]
	// sending counts the events that next has given, until it is called again. They were given at sendingSince,
	// which is measured from opened so that it needs no allocation.
	sending, sendingSince atomic.Int64
	opened                time.Time

	// mu is held while the lease is replaced, and guards the rest.
	mu     sync.Mutex
	closed bool
	// wake ends a wait for the lease, and unfollow the wait for another checker. Either may be nil.
	wake     context.CancelFunc
	unfollow func() bool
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
	g := &gate{watcher: watcher, end: end, opened: time.Now()}
	g.hold(checker, permit)
	return g
}

// hold takes a lease, in place of any other.
func (g *gate) hold(checker *access.Checker, permit *access.Permit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	old := g.lease.Swap(checker.Hold(permit, access.Watch{
		End: g.end, Unshare: func() { g.watcher.Unshare(source.AccessUnknown) }, Share: g.watcher.Share,
	}))
	if g.wake != nil {
		g.wake()
	}
	if old != nil {
		old.Release()
		g.watcher.Share()
	}
}

// follow has the watch authorized anew by each core that takes the place of this one.
func (g *gate) follow(k *core, r *request, verb string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.unfollow = context.AfterFunc(k.replaced, func() {
			g.reauthorize(k.successor, r, verb)
			g.follow(k.successor, r, verb)
		})
	}
}

// reauthorize asks until the cluster answers. Meanwhile the old lease runs out, as one that can't be renewed does.
func (g *gate) reauthorize(k *core, r *request, verb string) {
	retry := backoff.Backoff{Max: k.settings.Streams.MaxBackoff}
	for ctx := r.Context(); ctx.Err() == nil && k.replaced.Err() == nil; backoff.Sleep(ctx, retry.Next(nil)) {
		permit, verdict := k.access.Check(ctx, r.question(verb))
		if verdict == access.Allowed {
			g.hold(k.access, permit)
			return
		}
		if verdict != access.Unknown {
			g.end(io.EOF) // the consumer comes back, and gets the cluster's own refusal
			return
		}
	}
}

// await is the Await of whichever lease the gate has by then.
func (g *gate) await(ctx context.Context, arrived time.Time) (covered bool, err error) {
	for {
		waiting, wake := context.WithCancel(ctx)
		g.mu.Lock()
		lease := g.lease.Load()
		g.wake = wake
		g.mu.Unlock()
		covered, err = lease.Await(waiting, arrived)
		wake()
		if err == nil || ctx.Err() != nil {
			return covered, err
		}
	}
}

// next returns the next events that may be sent.
func (g *gate) next(ctx context.Context) (*wire.Batch, error) {
	g.sending.Store(0)
	// A watcher that has been unshared drops the batch, and fetches its events on the consumer's credential.
	// But it can't leave a shared stream in the midst of its initial events, and then gives the batch again.
	for range 2 {
		batch, err := g.watcher.Next()
		if err != nil {
			return nil, err
		}
		covered := !batch.Shared || g.lease.Load().Covers(batch.Arrived)
		if !covered {
			g.held.Store(&heldEvents{batch.Len(), batch.Arrived})
			covered, err = g.await(ctx, batch.Arrived)
		}
		if err != nil {
			return nil, err
		}
		if covered {
			g.held.Store(nil)
			g.sendingSince.Store(int64(time.Since(g.opened)))
			g.sending.Store(int64(batch.Len()))
			return batch, nil
		}
	}
	return nil, apierrors.NewServiceUnavailable("the cluster answers none of watchproxy's access checks " +
		"for this watch, whose initial events are therefore incomplete: list again")
}

// lag is how far the consumer is behind, with the events that are kept back and those that it is slow to take.
// A dedicated watch has no others. Any goroutine may ask.
func (g *gate) lag() (events int, age time.Duration) {
	events, age = g.watcher.Lag()
	if held := g.held.Load(); held != nil {
		events, age = events+held.count, max(age, time.Since(held.arrived))
	}
	sending := int(g.sending.Load())
	if waited := time.Since(g.opened) - time.Duration(g.sendingSince.Load()); sending > 0 && waited >= slowSend {
		events, age = events+sending, max(age, waited)
	}
	return events, age
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	if g.unfollow != nil {
		g.unfollow()
	}
	g.lease.Load().Release()
}
