package cache

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Notify calls changed whenever an object of the collection is changed or deleted, until ctx ends.
// It passes the object's namespace, or "" when any object may have been. It holds no objects,
// and while the proxy may not watch the collection it says nothing.
func (c *Cache) Notify(ctx context.Context, collection apipath.Collection, changed func(namespace string)) {
	n := notifier{
		client: c.client(c.opts.Own, collection, wire.MetadataAccept), changed: changed,
		retry: backoff.Backoff{Max: c.tuning.MaxBackoff},
	}
	var refused refusals
	unserved := backoff.Backoff{Max: costlyRefusalPause}
	for ctx.Err() == nil {
		err := n.follow(ctx)
		pause := n.retry.Next(err)
		lasted := refused.note(err, time.Now())
		switch {
		case errors.Is(err, upstream.ErrOver):
			continue
		case kubeclient.Code(err) == http.StatusGone:
			n.position = nil
		case kubeclient.IsRefusal(err) && (!n.everAllowed || lasted > c.tuning.NotFoundTimeout):
			pause = costlyRefusalPause
		case kubeclient.Code(err) == http.StatusInternalServerError && !n.everAllowed:
			pause = unserved.Next(err) // kcp's root, outside any workspace, answers so for ever
		}
		backoff.Sleep(ctx, pause)
	}
}

type notifier struct {
	client      *upstream.Client
	changed     func(namespace string)
	retry       backoff.Backoff
	position    *upstream.Position
	everAllowed bool
}

func (n *notifier) follow(ctx context.Context) error {
	current, err := n.client.CurrentVersion(ctx, nil)
	if err != nil {
		return err
	}
	position := n.position
	if position == nil || wire.ParseVersion(current) < wire.ParseVersion(position.ResourceVersion()) {
		position = upstream.At(current)
	}
	feed, err := n.client.Watch(ctx, position, upstream.LongTimeout())
	if err != nil {
		return err
	}
	defer feed.Close()
	if position != n.position {
		n.position, n.everAllowed = position, true
		n.changed("")
	}
	for {
		event, err := feed.Next()
		if err != nil {
			if time.Since(feed.Opened) >= upstream.Settled {
				n.retry.Reset()
			}
			return err
		}
		if event.Type == watch.Modified || event.Type == watch.Deleted {
			n.changed(event.Object.Namespace)
		}
	}
}
