package kube

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// initialEventTimeout is how long a streaming list may pause. Some servers accept one, and never finish it.
const initialEventTimeout = 5 * time.Second

var errNoStreamingList = fmt.Errorf("%w: a streaming list changed before it was over", wire.ErrMalformed)

// StreamList gets the most recent list and the watch from there in one request. Any error means only that
// List must be used. The watch lasts until ctx ends, and the caller must close it.
func (c *CollectionClient) StreamList(ctx context.Context, visit Visit) (Page, *Watch, error) {
	client := *c
	client.Query = url.Values{"sendInitialEvents": {"true"}, "resourceVersionMatch": {"NotOlderThan"}}
	maps.Copy(client.Query, c.Query)
	ctx, cancel := context.WithCancel(ctx)
	paused := time.AfterFunc(initialEventTimeout, cancel)
	defer paused.Stop()
	w, err := client.Watch(ctx, At(""), false)
	if err != nil {
		cancel()
		return Page{}, nil, err
	}
	var items []*wire.Object
	for {
		event, err := w.Next()
		o := event.Object
		switch {
		case err != nil:
		case event.Type == watch.Bookmark && paused.Stop():
			list := &wire.List{Type: o.Type(), ResourceVersion: o.ResourceVersion, Items: items}
			return Page{list, w.Warnings}, w, nil
		case event.Type != watch.Added:
			err = errNoStreamingList
		default:
			paused.Reset(initialEventTimeout)
			o, err = visit(items == nil, o)
			items = append(items, o)
		}
		if err != nil {
			w.Close()
			cancel()
			return Page{}, nil, err
		}
	}
}

// Position is where the watch has got to.
func (f *Feed) Position() *Position { return f.position }
