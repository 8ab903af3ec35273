package stream

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/source"
)

// moveAfter is how long a stream fails before its watchers look elsewhere. Most faults are over by then.
const moveAfter = 3 * time.Second

// Movable is a watcher that could leave a failing stream for a watch on its consumer's own credential.
type Movable interface {
	// TryOwnWatch reports whether such a watch would work, for a watcher that has read the store up to head.
	TryOwnWatch(ctx context.Context, head uint64) bool
	// Leave has the watcher move to one.
	Leave(why source.Reason)
}

// mover moves watchers off a stream that fails while their own watches would work.
//
// In an outage nobody's would, and a watcher is better off with the stream, which can make up for an expired
// version. So one watcher at a time tries, as often as the stream itself does, and the rest only if that works.
type mover struct {
	*Config
	contents *contents
	verifier *verifier
	goTask   func(func())

	mu       sync.Mutex
	watchers map[Movable]struct{}
}

func (m *mover) add(w Movable) (remove func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watchers == nil {
		m.watchers = map[Movable]struct{}{}
	}
	m.watchers[w] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, w)
	}
}

func (m *mover) all() []Movable {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.watchers))
}

func (m *mover) run(ctx context.Context) {
	retry := backoff.Backoff{Max: m.Tuning.MaxBackoff}
	for backoff.Sleep(ctx, tick) {
		if !m.isNeeded(m.contents.view()) {
			retry.Reset()
		} else if !m.moveAll(ctx) {
			backoff.Sleep(ctx, retry.Next(nil))
		}
	}
}

func (m *mover) isNeeded(v View) bool {
	return v.Store != nil && v.IsFailing() && time.Since(v.contact.lost) >= moveAfter
}

// moveAll reports whether the watcher that went first found a way.
func (m *mover) moveAll(ctx context.Context) bool {
	watchers, v := m.all(), m.contents.view()
	// A kcp that is starting would accept the watch, and never send it anything.
	if len(watchers) == 0 || v.Store == nil || m.verifier.checkReady(ctx, v) != nil {
		return false
	}
	began, first := time.Now(), watchers[rand.IntN(len(watchers))]
	if !first.TryOwnWatch(ctx, v.Store.Head()) {
		return false
	}
	// If that was because the cluster is back, the stream's next attempt works too.
	backoff.Sleep(ctx, time.Until(began.Add(m.Tuning.MaxBackoff+tick)))
	if !m.isNeeded(m.contents.view()) {
		return true
	}

	var trying sync.WaitGroup
	defer trying.Wait()
	for _, w := range m.all() {
		trying.Add(1)
		m.goTask(func() {
			defer trying.Done()
			m.move(ctx, w, w == first)
		})
	}
	return true
}

func (m *mover) move(ctx context.Context, w Movable, hasTried bool) {
	v := m.contents.view()
	if !m.isNeeded(v) || !hasTried && !w.TryOwnWatch(ctx, v.Store.Head()) {
		return
	}
	if v = m.contents.view(); m.isNeeded(v) {
		w.Leave(v.failureReason())
	}
}
