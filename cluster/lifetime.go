package cluster

import (
	"context"
	"errors"
	"sync"

	"github.com/watchproxy/watchproxy/internal/traffic"
)

var errClosed = errors.New("the cluster is no longer served")

// lifetime owns a Cluster's connections and plugin runs: they all end when its context does.
type lifetime struct {
	ctx    context.Context
	cancel context.CancelFunc
	// traffic counts what goes over those connections.
	traffic traffic.Counter

	// mu keeps a task from starting once end has begun to wait.
	mu    sync.Mutex
	tasks sync.WaitGroup
}

func newLifetime() *lifetime {
	l := &lifetime{}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// start runs a task in a goroutine that end waits for. After end it runs nothing, and returns errClosed.
func (l *lifetime) start(task func(context.Context)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return errClosed
	}
	l.tasks.Go(func() { task(l.ctx) })
	return nil
}

func (l *lifetime) end() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.tasks.Wait()
}
