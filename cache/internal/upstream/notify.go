package upstream

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// refusedPause is how long a Notifier leaves a collection alone that it may not watch.
const refusedPause = time.Minute

// Notifier reports that objects of a collection have been changed or deleted. It holds no
// objects, and while the client may not watch the collection it says nothing.
type Notifier struct {
	Client *Client
	// Changed gets the object's namespace, or "" when any object may have been changed.
	Changed  func(namespace string)
	Retry    backoff.Backoff
	Refusals grace.Timer

	position    *Position
	everAllowed bool
}

// Run follows the collection until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	unserved := backoff.Backoff{Max: refusedPause}
	for ctx.Err() == nil {
		err := n.follow(ctx)
		pause := n.Retry.Next(err)
		n.Refusals.Observe(err)
		switch {
		case errors.Is(err, ErrOver):
			continue
		case kubeclient.Code(err) == http.StatusGone:
			n.position = nil
		case kubeclient.IsRefusal(err) && (!n.everAllowed || n.Refusals.Expired()):
			pause = refusedPause
		case kubeclient.Code(err) == http.StatusInternalServerError && !n.everAllowed:
			pause = unserved.Next(err) // kcp's root, outside any workspace, answers so for ever
		}
		backoff.Sleep(ctx, pause)
	}
}

func (n *Notifier) follow(ctx context.Context) error {
	current, err := n.Client.CurrentVersion(ctx)
	if err != nil {
		return err
	}
	position := n.position
	if position == nil || wire.ParseVersion(current) < wire.ParseVersion(position.ResourceVersion()) {
		position = At(current)
	}
	feed, err := n.Client.Watch(ctx, position, LongTimeout())
	if err != nil {
		return err
	}
	defer feed.Close()
	if position != n.position {
		n.position, n.everAllowed = position, true
		n.Changed("")
	}
	for {
		event, err := feed.Next()
		if err != nil {
			if time.Since(feed.Opened) >= Settled {
				n.Retry.Reset()
			}
			return err
		}
		if event.Type == watch.Modified || event.Type == watch.Deleted {
			n.Changed(event.Object.Namespace)
		}
	}
}
