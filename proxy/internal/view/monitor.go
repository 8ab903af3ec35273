package view

import (
	"context"
	"io"
	"sync"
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

// monitor follows the scope of one open watch.
type monitor struct {
	*scoped
	last atomic.Pointer[confirmation]
	// stop ends its work, and waits for that.
	stop func()
}

// confirmation is the latest scope that was found to be the same as the first.
type confirmation struct {
	*Scope
	renewed chan struct{}
}

// start ends the watch's request when the scope changes.
func (m *monitor) start(ctx context.Context, s *scoped) {
	m.scoped = s
	m.last.Store(&confirmation{s.scope, make(chan struct{})})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.run(ctx); ctx.Err() == nil {
			s.request.Caller.End(err)
		}
	})
	m.stop = func() {
		cancel()
		running.Wait()
	}
}

// interval is how often the scope is found unprompted, for changes that the proxy can't see, such as to a user's groups.
func (m *monitor) interval() time.Duration {
	settings := m.Rules().Settings
	if m.scope.IsBeyondRBAC {
		return settings.AuthorizationTTL
	}
	return max(settings.AuthorizationTTL, settings.RBACDecisionTTL)
}

func (m *monitor) run(ctx context.Context) error {
	ticks := time.Tick(m.interval())
	for {
		last := m.last.Load()
		outdated, next := last.outdated()
		if !outdated {
			select {
			case <-next:
				continue
			case <-ticks:
			case <-m.entry.epoch.over:
				return ErrChanged
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		now, err := m.recheck(ctx)
		switch {
		case apierrors.IsUnauthorized(err):
			return io.EOF // the consumer comes back with a fresh token, if it has one
		case err != nil && !outdated: // nothing suggests a change, and the gate guards the rights
		case err != nil, now.origin.content != last.origin.content:
			return ErrChanged
		default:
			m.last.Store(&confirmation{now, make(chan struct{})})
			close(last.renewed)
		}
	}
}

func (m *monitor) recheck(ctx context.Context) (*Scope, error) {
	ctx, cancel := context.WithTimeout(ctx, recheckLimit)
	defer cancel()
	for {
		now, _, err := m.resolve(ctx)
		if err == nil || apierrors.IsUnauthorized(err) || !backoff.Sleep(ctx, recheckPause) {
			return now, err
		}
	}
}

// inDoubt reports whether there has been a change whose effect on the scope is not known yet.
func (m *monitor) inDoubt() bool { return m.last.Load().InDoubt() }

// await waits while the scope is in doubt. A version sent meanwhile could pass for one of the next scope.
func (m *monitor) await(ctx context.Context) error {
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
