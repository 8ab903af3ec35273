// Package watcher has the watches of the cache: on shared streams, dedicated, and by polling.
//
// Each gives every change after its start, once and in version order, or ends with an error. It takes them from
// one feed after another, such as initial state and then a stream's log. read.Fallback moves a consumer between
// the first two kinds.
package watcher

import (
	"context"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// chain is a watch that reads one feed after another.
type chain struct {
	head read.Head
	feed feed
	// place is nil unless the feeds are a stream's.
	place *place
	// reason is that of any other watch.
	reason source.Reason
}

func (c *chain) Next(ctx context.Context, batch *wire.Batch) error {
	if batch.Len() > 0 {
		cursor, ok := c.feed.(*cursorFeed)
		if !ok || !cursor.cursor.IsInterrupted() {
			return nil
		}
		cursor.cursor.Unread()
		batch.Reset()
	}
	next, err := c.feed.read(ctx, batch)
	if next != nil {
		c.moveTo(next)
	}
	if batch.Shared { // what came on a consumer's own credential is never kept
		batch.Blocks = c.place.Blocks
	}
	return err
}

func (c *chain) moveTo(next feed) {
	if left, ok := c.feed.(*cursorFeed); ok {
		c.place.rememberStore(left.trust)
	}
	c.feed.close()
	c.feed = next
}

func (c *chain) Bookmark() (*wire.Object, error) { return c.feed.finalBookmark() }

func (c *chain) Position() read.Position {
	if f, ok := c.feed.(interface{ handOff() read.Position }); ok {
		return f.handOff()
	}
	return read.Position{}
}

func (c *chain) Status() read.Status {
	if c.place == nil {
		return read.Status{Head: c.head, Source: source.Dedicated, Reason: c.reason}
	}
	now := c.place.standing.Load()
	status := read.Status{Head: c.head, Source: source.Cache, Reason: now.reason}
	if now.cursor != nil {
		status.LagEvents, status.Lag = now.cursor.Lag()
	}
	return status
}

func (c *chain) Close() { c.feed.close() }

// opening is how a watch begins: its first feed, and what goes into its headers.
type opening struct {
	feed     feed
	encoding wire.Encoding
	warnings []string
}

func (o opening) chain() *chain {
	return &chain{head: read.Head{Encoding: o.encoding, Warnings: o.warnings}, feed: o.feed}
}
