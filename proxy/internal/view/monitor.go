package view

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

const (
	// unwatchedLimit is how long the watch of the bindings may be broken, while the cluster is up, before that counts.
	unwatchedLimit = 10 * time.Second
	// failureLimit is how long a scope's check may go on failing while the cluster is up.
	failureLimit = 15 * time.Second
	// passBytes is about what it takes to keep one permit current.
	passBytes = 512
)

// ErrChanged ends a watch whose consumer must list again.
var ErrChanged = apierrors.NewResourceExpired("what this view covers has changed, or may have: list again")

var errUnknownScope = apierrors.NewServiceUnavailable(
	"watchproxy can no longer tell what this view covers: watch again, and the answer will say why")

// monitorKey is the same for the watches that ask one question with one credential, and have had one answer.
type monitorKey struct {
	epoch                   *epoch
	verb, version, selector string
}

// monitor follows one scope, and keeps its permits current, for all the watches that have it.
type monitor struct {
	asker
	key   monitorKey
	scope *Scope
	// parts is nil for a scope that is whole. Each watch then has a gate of its own.
	parts *access.Parts
	last  atomic.Pointer[confirmation]
	// ctx ends with what the watches are to be told.
	ctx context.Context
	end context.CancelCauseFunc
	// watches is guarded by the Resolver's lock.
	watches int
}

// confirmation is the latest scope that was found to be the same as the first.
type confirmation struct {
	*Scope
	renewed chan struct{}
}

// join returns the monitor of a watch's scope, which the watch must leave.
func (s *scoped) join() (*monitor, error) {
	q := &s.question
	key := monitorKey{s.entry.epoch, q.Verb, q.Version, q.Selector.Values().Encode()}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.monitors[key]
	if m == nil || m.ctx.Err() != nil {
		m = &monitor{asker: s.asker, key: key, scope: s.scope}
		if !m.start(s.permits) {
			return nil, errOvertaken
		}
		s.monitors[key] = m
	}
	m.watches++
	return m, nil
}

func (m *monitor) leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches--; m.watches > 0 {
		return
	}
	m.end(nil)
	if m.monitors[m.key] == m {
		delete(m.monitors, m.key)
	}
}

// start reports false once the Resolver has stopped.
func (m *monitor) start(held permits) bool {
	m.ctx, m.end = context.WithCancelCause(context.Background())
	m.last.Store(&confirmation{m.scope, make(chan struct{})})
	size, release := m.scope.size(), func() {}
	if !m.scope.isWhole {
		size += passBytes * int64(len(m.scope.allowed.Sorted()))
		m.parts = m.Access.HoldParts(held, func(cause error) { m.end(asChange(cause)) })
		release = m.parts.Release
	}
	started := m.tasks.TryGo(func() {
		m.Charge(size)
		defer m.Charge(-size)
		defer release()
		defer m.end(errUnknownScope) // should run panic
		defer context.AfterFunc(m.tasks.Context(), func() { m.end(io.EOF) })()
		if m.definition != nil {
			defer context.AfterFunc(m.definition.Replaced, func() { m.end(ErrChanged) })()
		}
		m.end(m.run())
	})
	if !started {
		release()
	}
	return started
}

// run returns what the watches are to be told, once they can't go on.
func (m *monitor) run() error {
	for {
		last := m.last.Load()
		if err := m.awaitReason(last.Scope); err != nil {
			return err
		}
		now, err := m.recheck()
		switch {
		case err != nil:
			return err
		case now.content != last.content:
			return ErrChanged
		}
		m.last.Store(&confirmation{now, make(chan struct{})})
		close(last.renewed)
	}
}

// awaitReason returns nil when the scope should be found again.
func (m *monitor) awaitReason(s *Scope) error {
	var due, unwatched <-chan time.Time
	if s.refresh > 0 {
		due = time.After(s.refresh - time.Since(s.found))
	}
	for {
		state, next := s.stands()
		switch {
		case state == rbac.Changed:
			return nil
		case state == rbac.Current:
			unwatched = nil
		case unwatched == nil:
			unwatched = time.After(unwatchedLimit)
		}
		select {
		case <-next:
		case <-due:
			return nil
		case <-unwatched:
			if unwatched = nil; m.Health().IsSettled() {
				return nil
			}
		case <-m.key.epoch.over:
			return ErrChanged
		case <-m.ctx.Done():
			return context.Cause(m.ctx)
		}
	}
}

func (m *monitor) recheck() (now *Scope, err error) {
	err = m.persist(m.ctx, func() (err error) {
		now, _, _, err = m.resolve(m.ctx, m.last.Load().Scope)
		return err
	})
	return now, err
}

// permit gets the permits that a batch needs, and that were left until now.
func (m *monitor) permit(ctx context.Context, batch *wire.Batch) error {
	if m.scope.OfNamespaces || m.parts.Len() == len(m.scope.allowed.Sorted()) {
		return nil
	}
	namespaces := sets.New[string]()
	for _, event := range batch.Events() {
		if m.scope.allowed.Has(event.Object.Namespace) {
			namespaces.Insert(event.Object.Namespace)
		}
	}
	questions := m.parts.Lacking(m.scope.partQuestions(m.question, namespaces.UnsortedList()))
	if len(questions) == 0 {
		return nil
	}
	return m.persist(ctx, func() error {
		found, err := m.checkEach(ctx, questions...)
		if err == nil && slices.Contains(found, nil) {
			m.end(ErrChanged)
		}
		if err != nil || m.ctx.Err() == nil && m.parts.Add(found) {
			return err
		}
		return context.Cause(m.ctx)
	})
}

// persist has no deadline, and waits out an outage. Only failures of a cluster that is up end the watches.
func (m *monitor) persist(ctx context.Context, ask func() error) error {
	retry := backoff.Backoff{Max: min(m.Rules().Settings.Streams.MaxBackoff, failureLimit/4)}
	for failingSince := time.Now(); ; {
		err := ask()
		switch {
		case err == nil, errors.Is(err, ErrChanged):
			return err
		case m.ctx.Err() != nil:
			return context.Cause(m.ctx)
		case apierrors.IsUnauthorized(err):
			return io.EOF // the consumer comes back with a fresh token, if it has one
		case !m.Health().IsSettled():
			failingSince = time.Now()
		case time.Since(failingSince) > failureLimit:
			return errUnknownScope
		}
		if !backoff.Sleep(ctx, retry.Next(err)) {
			return context.Cause(ctx)
		}
	}
}

// inDoubt reports whether there has been a change whose effect on the scope is not known to be none.
func (m *monitor) inDoubt() bool { return m.last.Load().inDoubt() }

// await waits while the scope is in doubt. A version sent meanwhile could pass for one of the next scope.
func (m *monitor) await(ctx context.Context) error {
	// A scope that was found later than the events holds for them, so that changes which never stop can't starve them.
	since := time.Now()
	for last := m.last.Load(); m.ctx.Err() == nil && last.inDoubt() && !last.found.After(since); last = m.last.Load() {
		select {
		case <-last.renewed:
		case <-m.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return context.Cause(m.ctx)
}
