package view

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
)

const (
	// recheckLimit is how long after a change its effect on a scope may stay unknown, before the watch is ended.
	recheckLimit = 1800 * time.Millisecond
	// recheckPause is the wait after a failed attempt within that.
	recheckPause = 250 * time.Millisecond
)

// ErrChanged ends a watch whose consumer must list again.
var ErrChanged = apierrors.NewResourceExpired("what this view covers has changed, or may have: list again")

// Monitor follows the scope of one open watch.
type Monitor struct {
	// Resolve finds the scope anew, and enters it in the ledger.
	Resolve func(context.Context) (*Scope, error)
	// Interval is how often that is done unprompted, for changes that the proxy can't see, such as to a user's groups.
	Interval time.Duration

	last atomic.Pointer[confirmation]
}

// confirmation is the latest scope that was found to be the same as the first.
type confirmation struct {
	*Scope
	renewed chan struct{}
}

// Start calls end when the scope changes, until ctx ends. The result waits for that work to be over.
func (m *Monitor) Start(ctx context.Context, first *Scope, entry Entry, end func(error)) (wait func()) {
	m.last.Store(&confirmation{first, make(chan struct{})})
	done := make(chan struct{})
	go func() {
		defer close(done)
		end(m.run(ctx, entry))
	}()
	return func() { <-done }
}

func (m *Monitor) run(ctx context.Context, entry Entry) error {
	ticks := time.Tick(m.Interval)
	for {
		last := m.last.Load()
		outdated, next := last.outdated()
		if !outdated {
			select {
			case <-next:
				continue
			case <-ticks:
			case <-entry.epoch.over:
				return ErrChanged
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		now, err := m.recheck(ctx)
		switch {
		case apierrors.IsUnauthorized(err):
			return io.EOF // the consumer comes back with a fresh token, if it has one
		case err != nil && !outdated: // nothing suggests a change, and the leases guard the rights
		case err != nil, now.origin.content != last.origin.content:
			return ErrChanged
		default:
			m.last.Store(&confirmation{now, make(chan struct{})})
			close(last.renewed)
		}
	}
}

func (m *Monitor) recheck(ctx context.Context) (*Scope, error) {
	ctx, cancel := context.WithTimeout(ctx, recheckLimit)
	defer cancel()
	for {
		now, err := m.Resolve(ctx)
		if err == nil || apierrors.IsUnauthorized(err) || !backoff.Sleep(ctx, recheckPause) {
			return now, err
		}
	}
}

// InDoubt reports whether there has been a change whose effect on the scope is not known yet.
func (m *Monitor) InDoubt() bool { return m.last.Load().InDoubt() }

// Await waits while the scope is in doubt. A version sent meanwhile could pass for one of the next scope.
func (m *Monitor) Await(ctx context.Context) error {
	last := m.last.Load()
	if !last.InDoubt() {
		return nil
	}
	select {
	case <-last.renewed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
