package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

var (
	// ErrRenewed is no end: another watch has taken over, the position may have moved, and Next goes on.
	ErrRenewed = errors.New("the watch has been renewed")
	// ErrEmpty marks a watch that was accepted, and ended at once with nothing. Some gateways turn a 410 into that.
	ErrEmpty = errors.New("the watch ended at once, with no event")
)

// Watch is a watch whose position doesn't expire while it is quiet. To resume it, open another at the same Position:
//
//	position := At(list.ResourceVersion)
//	for {
//		w, err := client.Watch(ctx, position, false)
//		// Call w.Next until it fails with other than ErrRenewed. Close w, and pause unless that was ErrOver.
//	}
//
// Bookmarks keep the position fresh where the server sends them: they show that the watch works, and move its position.
// Without them a quiet watch looks like a stalled one, and can't be replaced once etcd has been compacted.
// So it is given a short timeout, and its punctual end takes the place of the bookmark. That end travels behind
// the events, and so shows that none is missing up to the version at which a successor was opened well before.
type Watch struct {
	*Feed
	ctx    context.Context
	client *CollectionClient
	plan   plan
	asked  time.Time
	// heard is set once the present feed has given an event or a bookmark.
	heard      bool
	bookmarked bool
	// next is to take over from the present feed, and may be nil. It is due once that feed has been closed.
	next *successor
	due  bool
	// over is set when the watch is to end before its next event.
	over bool
}

// Watch opens a watch at a position, which it then moves. A brief one soon gives a bookmark or ErrRenewed.
// The error may be ErrOver, since a gateway may keep back the headers of a quiet watch.
func (c *CollectionClient) Watch(ctx context.Context, from *Position, brief bool) (*Watch, error) {
	w := &Watch{ctx: ctx, client: c, plan: from.history.plan(c, brief), asked: time.Now()}
	w.next = w.startSuccessor(from)
	feed, err := c.watchBy(ctx, from, w.plan)
	from.history.noteHeaders(time.Since(w.asked))
	if err != nil {
		w.dropSuccessor()
		from.history.noteBreak(err, time.Since(w.asked))
		if errors.Is(err, ErrSilent) && !w.plan.isShort() {
			return nil, ErrOver
		}
		return nil, err
	}
	w.Feed = feed
	return w, nil
}

// TryWatch returns nil if the server would accept a watch.
func (c *CollectionClient) TryWatch(ctx context.Context) error {
	feed, err := c.OpenFeed(ctx, At("1"), 0) // long expired, so the server prepares no events
	if err == nil {
		feed.Close()
	} else if Code(err) != http.StatusGone {
		return err
	}
	return nil
}

func (c *CollectionClient) watchBy(ctx context.Context, from *Position, p plan) (*Feed, error) {
	client := *c
	client.SilenceTimeout = p.silence
	return client.OpenFeed(ctx, from, p.timeout)
}

// Next returns the next event, ErrRenewed, or why the watch has ended.
func (w *Watch) Next() (wire.Event, error) {
	switch {
	case w.over:
		return wire.Event{}, ErrOver
	case w.due:
		if err := w.adoptSuccessor(); err != nil {
			return wire.Event{}, err
		}
	case w.next != nil && w.next.isOpenBefore(w.position.version()):
		return wire.Event{}, w.handOver() // or both would carry every event
	}
	event, err := w.Feed.Next()
	if err != nil {
		return event, w.end(err)
	}
	isBookmark := event.Type == watch.Bookmark
	w.heard, w.bookmarked, w.over = true, w.bookmarked || isBookmark, isBookmark && w.plan.held
	w.position.history.noteEvent(isBookmark)
	if isBookmark || w.client.Traits().HasWatchCache {
		w.dropSuccessor()
	}
	return event, nil
}

// end returns what the end of the present feed means.
func (w *Watch) end(err error) error {
	history, lasted := &w.position.history, time.Since(w.asked)
	switch {
	case errors.Is(err, ErrOver) && !errors.Is(err, ErrSilent):
		return w.renew()
	case w.heard && !errors.Is(err, ErrSilent):
		return err
	case lasted < minSpan && time.Since(w.Opened) < Settled && !IsAnswer(err):
		return fmt.Errorf("%w: %w", ErrEmpty, err)
	default:
		history.noteBreak(err, lasted)
		return err
	}
}

// renew follows a feed that has had its time. It returns ErrOver unless the successor can take over.
func (w *Watch) renew() error {
	w.position.history.hadItsTime = true
	if w.next == nil {
		return ErrOver
	}
	start, probed := w.next.start()
	// An end that is late may be that of a gateway, which has given up on a server that it no longer hears.
	punctual := time.Since(w.Opened) < w.plan.timeout+w.plan.slack()
	switch {
	case !probed || !punctual:
		return ErrOver
	case start.version == 0:
		w.position.history.held = start.unknowable
		return ErrOver
	case time.Since(start.known) < w.plan.lead/2 || !w.mustMove():
		return ErrOver
	}
	if start.version > w.position.version() {
		w.position.resourceVersion, w.position.deleted = wire.FormatVersion(start.version), nil
	}
	return w.handOver()
}

// mustMove reports whether silence has to be relied on. To watch again from the old position assumes nothing,
// so a resource that ought to have bookmarks does that until the position is seen to have been compacted.
func (w *Watch) mustMove() bool {
	history := &w.position.history
	if w.client.Traits().HasWatchCache && !history.expires {
		_, err := w.client.probeAt(w.ctx, w.position.resourceVersion)
		history.expires = Code(err) == http.StatusGone
		return history.expires
	}
	return true
}

func (w *Watch) handOver() error {
	w.Feed.Close()
	w.due, w.position.history.hadItsTime = true, false
	w.position.history.noteRenewed()
	return ErrRenewed
}

// adoptSuccessor waits for the successor's headers, which a gateway may keep back until the end.
func (w *Watch) adoptSuccessor() error {
	s, position := w.next, w.position
	w.next, w.due = nil, false
	start, _ := s.start()
	w.plan, w.asked, w.heard = s.plan, start.known, false
	w.next = w.startSuccessor(position)
	feed, err := s.await()
	if err != nil {
		position.headless = errors.Is(err, ErrSilent)
		position.history.noteBreak(err, time.Since(w.asked))
		return err
	}
	encoding := w.Encoding
	feed.position, feed.overlap = position, position.version()
	w.Feed = feed
	if feed.Encoding != encoding {
		return ErrOver
	}
	return nil
}

// startSuccessor returns nil if the present feed needs none.
func (w *Watch) startSuccessor(position *Position) *successor {
	if !w.plan.isShort() || position.history.bookmarked && w.client.Traits().HasWatchCache {
		return nil
	}
	wait := time.Until(w.asked.Add(w.plan.timeout - w.plan.lead))
	return startSuccessor(w.ctx, w.client, position.history.shortPlan(w.client), wait, position.version())
}

func (w *Watch) dropSuccessor() {
	if s := w.next; s != nil {
		w.next = nil
		s.close()
	}
}

// WasSound reports whether a watch that has ended for a cause had its time, and bookmarks to its end.
// The server has then been there throughout, and the next watch can follow with no check of the position.
func (w *Watch) WasSound(end error) bool {
	return w.bookmarked && errors.Is(end, ErrOver) && !errors.Is(end, ErrSilent) && !w.plan.isShort() && !w.plan.held
}

// Close ends the watch.
func (w *Watch) Close() {
	w.Feed.Close()
	w.dropSuccessor()
}
