// Package round lets callers share a piece of work, but only one that began after they arrived.
// That is what sets it apart from singleflight, whose answer may be older than the question.
package round

import (
	"context"
	"errors"
	"sync"
)

var errAborted = errors.New("the shared request was aborted")

type round[V any] struct {
	done  chan struct{}
	value V
	err   error
	// wanted ends when the last of the callers has left. The group's lock guards their number.
	wanted  context.Context
	abandon context.CancelFunc
	callers int
}

// Group runs one round at a time for each key.
type Group[K comparable, V any] struct {
	// Go runs a function on a goroutine that the owner waits for.
	Go func(func())
	// Gather, unless it is nil, is called before each round, which callers can still join until it returns.
	Gather func()

	mu sync.Mutex
	// next has an entry for each key with a round under way or gathering: the round that callers join, or nil.
	next map[K]*round[V]
}

// Do returns the result of a call to work that began after Do was called.
// Calls with one key must pass the same work.
func (g *Group[K, V]) Do(ctx context.Context, key K, work func() (V, error)) (V, error) {
	return g.DoWhileWanted(ctx, key, func(context.Context) (V, error) { return work() })
}

// DoWhileWanted is Do for costly work, which is given a context that ends when all its callers have left.
func (g *Group[K, V]) DoWhileWanted(ctx context.Context, key K, work func(context.Context) (V, error)) (V, error) {
	g.mu.Lock()
	r, running := g.next[key]
	if r == nil {
		r = &round[V]{done: make(chan struct{}), err: errAborted}
		if g.next == nil {
			g.next = map[K]*round[V]{}
		}
		g.next[key] = r
	}
	if r.callers == 0 {
		r.wanted, r.abandon = context.WithCancel(context.Background())
	}
	r.callers++
	g.mu.Unlock()
	defer g.leave(r)
	if !running {
		g.startNext(key, work)
	}

	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		var none V
		return none, context.Cause(ctx)
	}
}

func (g *Group[K, V]) leave(r *round[V]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.callers--
	if r.callers == 0 {
		r.abandon()
	}
}

func (g *Group[K, V]) startNext(key K, work func(context.Context) (V, error)) {
	g.mu.Lock()
	r := g.next[key]
	if r == nil {
		delete(g.next, key)
	}
	g.mu.Unlock()
	if r == nil {
		return
	}
	g.Go(func() {
		defer g.startNext(key, work)
		defer close(r.done)
		g.begin(key)
		r.value, r.err = work(r.wanted)
	})
}

// begin lets no more callers join the round that is about to run.
func (g *Group[K, V]) begin(key K) {
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.next[key] = nil
	}()
	if g.Gather != nil {
		g.Gather()
	}
}
