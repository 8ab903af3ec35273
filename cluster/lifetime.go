package cluster

import (
	"context"
	"errors"

	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

var errClosed = errors.New("the cluster is no longer served")

// lifetime owns a Cluster's connections and plugin runs: they all end when its context does.
type lifetime struct {
	*task.Group
	// traffic counts what goes over those connections.
	traffic traffic.Counter
}

func newLifetime() *lifetime { return &lifetime{Group: task.NewGroup(nil)} }

// start runs work in a goroutine that Close waits for. After Close it runs nothing, and returns errClosed.
func (l *lifetime) start(work func(context.Context)) error {
	if !l.TryGo(func() { work(l.Context()) }) {
		return errClosed
	}
	return nil
}
