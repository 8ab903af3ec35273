// Package task runs goroutines for an owner that stops them and waits for them.
package task

import (
	"context"
	"sync"
)

// Group is the goroutines of one owner. They outlive the requests that start them.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	onPanic func(cause any)

	// mu keeps TryGo from adding to running once Wait may have begun.
	mu      sync.Mutex
	running sync.WaitGroup
}

// NewGroup returns a group that calls onPanic on the goroutine that panicked, so that it can log the stack.
// If onPanic is nil, a panic ends the process.
func NewGroup(onPanic func(cause any)) *Group {
	g := &Group{onPanic: onPanic}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends at Stop.
func (g *Group) Context() context.Context { return g.ctx }

// TryGo runs a task, which must end soon after the group's context does. After Stop it runs none, and reports false.
func (g *Group) TryGo(task func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(func() { g.run(task) })
	return true
}

// Go is TryGo for a task that somebody waits for. After Stop it still runs, only to notice the end and release them.
func (g *Group) Go(task func()) {
	if !g.TryGo(task) {
		go g.run(task)
	}
}

func (g *Group) run(task func()) {
	if g.onPanic != nil {
		defer func() {
			if cause := recover(); cause != nil {
				g.onPanic(cause)
			}
		}()
	}
	task()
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
	g.Stop() // for its lock: a TryGo that saw a live context has finished adding
	g.running.Wait()
}

// Close is Stop, and then Wait.
func (g *Group) Close() {
	g.Stop()
	g.Wait()
}

// Start runs loops in a group of their own, until its Close.
func Start(loops ...func(context.Context)) *Group {
	g := NewGroup(nil)
	for _, loop := range loops {
		g.Go(func() { loop(g.ctx) })
	}
	return g
}
