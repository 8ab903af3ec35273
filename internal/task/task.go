// Package task runs goroutines for an owner that stops them and waits for them.
package task

import (
	"context"
	"sync"
)

// Group is the goroutines of one owner. They outlive the requests that start them, and a panic in one
// does not end the process.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	onPanic func(cause any)

	// mu keeps Go from adding to running once Wait may have begun.
	mu      sync.Mutex
	running sync.WaitGroup
}

// NewGroup returns a group that calls onPanic on the goroutine that panicked, so that it can log the stack.
func NewGroup(onPanic func(cause any)) *Group {
	g := &Group{onPanic: onPanic}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends at Stop.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs a task, which must end soon after the group's context does.
func (g *Group) Go(task func()) {
	guarded := func() {
		defer func() {
			if cause := recover(); cause != nil {
				g.onPanic(cause)
			}
		}()
		task()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		go guarded() // it has only to notice the end, and release whoever waits for it
		return
	}
	g.running.Go(guarded)
}

// Stop ends the group's context.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Wait returns once Stop has been called and the tasks have ended.
func (g *Group) Wait() {
	<-g.ctx.Done()
	g.Stop() // for its lock: a Go that saw a live context has finished adding
	g.running.Wait()
}
