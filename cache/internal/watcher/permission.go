package watcher

import (
	"context"
	"errors"
	"sync"

	"github.com/watchproxy/watchproxy/internal/source"
)

var errUnshared = errors.New("the watcher may no longer read a shared stream")

// permission says whether a watcher may read shared streams. Any goroutine may change it.
type permission struct {
	watch context.Context

	mu sync.Mutex
	// withdrawn is why the watcher may not, or "".
	withdrawn source.Reason
	ctx       context.Context
	cancel    context.CancelCauseFunc
}

func newPermission(watch context.Context) *permission {
	p := &permission{watch: watch}
	p.ctx, p.cancel = context.WithCancelCause(watch)
	return p
}

// current returns a context that ends with the watch or, with errUnshared, when the
// permission is withdrawn; and the reason, if that has happened.
func (p *permission) current() (context.Context, source.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ctx, p.withdrawn
}

func (p *permission) withdraw(why source.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.withdrawn = why
	p.cancel(errUnshared)
}

func (p *permission) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.withdrawn != "" {
		p.withdrawn = ""
		p.ctx, p.cancel = context.WithCancelCause(p.watch)
	}
}

func (p *permission) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel(nil)
}
