package access

import (
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
)

// Parts are the permits of a consumer who may see only parts of a collection, kept current for all its watches of it.
// It is safe for concurrent use.
type Parts struct {
	checker *Checker
	watch   control

	mu     sync.Mutex
	passes []*pass
	// held has the scopes of the questions that the permits answer. It is nil once they have been released.
	held map[scope]bool
}

// HoldParts renews the permits until they are released. It calls end, which must not block, if one of them is lost.
func (c *Checker) HoldParts(permits []*Permit, end func(error)) *Parts {
	p := &Parts{checker: c, watch: control{End: end}, held: map[scope]bool{}}
	p.Add(permits)
	return p
}

// Add holds more permits, and reports false if it is too late for that.
func (p *Parts) Add(permits []*Permit) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, permit := range permits {
		if s := permit.question.scope(); p.held != nil && !p.held[s] {
			p.passes, p.held[s] = append(p.passes, p.checker.hold(permit, p.watch)), true
		}
	}
	return p.held != nil
}

// Lacking returns the questions for which no permit is held.
func (p *Parts) Lacking(questions []Question) []Question {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(questions, func(q Question) bool { return p.held[q.scope()] })
}

// Len is the number of permits.
func (p *Parts) Len() int { return len(p.all()) }

func (p *Parts) all() []*pass {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.passes
}

// Gate guards a watch that the proxy makes for that consumer. Each event needs all the permits that are held
// once the watch has given it, and there is no watch of the consumer's own to fall back on.
func (p *Parts) Gate(w read.Watch) read.Watch { return &gate{Watch: w, parts: p, opened: time.Now()} }

// Release ends the renewals. Call it once.
func (p *Parts) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = nil
	for _, pass := range p.passes {
		pass.Release()
	}
}
