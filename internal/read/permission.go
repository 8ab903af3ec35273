package read

import (
	"context"
	"errors"
	"sync"

	"github.com/watchproxy/watchproxy/internal/source"
)

// ErrUnshared is the cause with which a Permission ends.
var ErrUnshared = errors.New("the watch may no longer read a shared stream")

// Permission says whether a watch may read shared streams. Any goroutine may change it.
type Permission struct {
	watch context.Context

	mu sync.Mutex
	// withdrawn is why the watch may not, or "".
	withdrawn source.Reason
	ctx       context.Context
	cancel    context.CancelCauseFunc
}

func newPermission(watch context.Context) *Permission {
	p := &Permission{watch: watch}
	p.ctx, p.cancel = context.WithCancelCause(watch)
	return p
}

// Current returns a context that ends with the watch or, with ErrUnshared, when the
// permission is withdrawn; and the reason, if that has happened.
func (p *Permission) Current() (context.Context, source.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ctx, p.withdrawn
}

func (p *Permission) withdraw(why source.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.withdrawn = why
	p.cancel(ErrUnshared)
}

func (p *Permission) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.withdrawn != "" {
		p.withdrawn = ""
		p.ctx, p.cancel = context.WithCancelCause(p.watch)
	}
}

func (p *Permission) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel(nil)
}
