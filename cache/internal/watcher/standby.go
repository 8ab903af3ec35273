package watcher

import (
	"context"
	"errors"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// trialLimit leaves a brief watch the time to end by itself.
const trialLimit = kube.BookmarkTimeout + 2*time.Second

// standby is how a failing stream moves one cursor's watcher to a dedicated watch. It is a stream.Movable.
type standby struct {
	config  *Config
	request *registry.Request
	cursor  *store.Cursor
	// began is the cursor's first version, which may be ahead of the stream.
	began uint64
}

// TryOwnWatch opens a brief watch, and drops what it gives. A watcher with events still to read doesn't try.
func (l *standby) TryOwnWatch(ctx context.Context, head uint64) bool {
	if unread, _ := l.cursor.Lag(); unread > 0 || !backoff.Sleep(ctx, l.config.Pace.Reserve().Delay()) || l.cursor.IsInterrupted() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()

	l.config.Metrics.UpstreamWatches.WithLabelValues(l.config.Name, "dedicated").Inc()
	from := kube.At(wire.FormatVersion(max(head, l.began)))
	feed, err := l.request.Client(l.config.Server, l.request.Caller).OpenFeed(ctx, from, kube.BookmarkTimeout)
	if err != nil {
		return false
	}
	defer feed.Close()
	_, err = feed.Next()
	return err == nil || errors.Is(err, kube.ErrOver)
}

func (l *standby) Leave(why source.Reason) { l.cursor.Interrupt(source.Miss(why)) }
