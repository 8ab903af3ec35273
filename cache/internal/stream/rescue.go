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

// rescueAfter is how long a stream fails before its watchers look elsewhere. Most faults are over by then.
const rescueAfter = 3 * time.Second

// Stranded is a watcher that could leave a failing stream for a watch on its consumer's own credential.
type Stranded interface {
	// TryOwnWatch reports whether such a watch would work, for a watcher that has read the store up to head.
	TryOwnWatch(ctx context.Context, head uint64) bool
	// Leave has the watcher move to one.
	Leave(why source.Reason)
}

// rescuer moves watchers off a stream that fails while their own watches would work.
//
// In an outage nobody's would, and a watcher is better off with the stream, which can make up for an expired
// version. So one watcher at a time tries, as often as the stream itself does, and the rest only if that works.
type rescuer struct {
	*Config
	contents *contents
	goTask   func(func())

	mu       sync.Mutex
	watchers map[Stranded]struct{}
}

func (r *rescuer) add(w Stranded) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers == nil {
		r.watchers = map[Stranded]struct{}{}
	}
	r.watchers[w] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, w)
	}
}

func (r *rescuer) all() []Stranded {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.watchers))
}

func (r *rescuer) run(ctx context.Context) {
	retry := backoff.Backoff{Max: r.Tuning.MaxBackoff}
	for backoff.Sleep(ctx, tick) {
		if !r.isNeeded(r.contents.view()) {
			retry.Reset()
		} else if !r.rescue(ctx) {
			backoff.Sleep(ctx, retry.Next(nil))
		}
	}
}

func (r *rescuer) isNeeded(v View) bool {
	return v.Store != nil && v.IsFailing() && time.Since(v.contact.lost) >= rescueAfter
}

// rescue reports whether the watcher that went first found a way.
func (r *rescuer) rescue(ctx context.Context) bool {
	watchers, v := r.all(), r.contents.view()
	if len(watchers) == 0 || v.Store == nil {
		return false
	}
	began, scout := time.Now(), watchers[rand.IntN(len(watchers))]
	if !scout.TryOwnWatch(ctx, v.Store.Head()) {
		return false
	}
	// If that was because the cluster is back, the stream's next attempt works too.
	backoff.Sleep(ctx, time.Until(began.Add(r.Tuning.MaxBackoff+tick)))
	if !r.isNeeded(r.contents.view()) {
		return true
	}

	var trying sync.WaitGroup
	defer trying.Wait()
	for _, w := range r.all() {
		trying.Add(1)
		r.goTask(func() {
			defer trying.Done()
			r.move(ctx, w, w == scout)
		})
	}
	return true
}

func (r *rescuer) move(ctx context.Context, w Stranded, hasTried bool) {
	v := r.contents.view()
	if !r.isNeeded(v) || !hasTried && !w.TryOwnWatch(ctx, v.Store.Head()) {
		return
	}
	if v = r.contents.view(); r.isNeeded(v) {
		w.Leave(v.failureReason())
	}
}
