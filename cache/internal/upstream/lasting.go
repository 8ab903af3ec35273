package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

var (
	// ErrRenewed is no end: another watch has taken over, the position may have moved, and Next goes on.
	ErrRenewed = errors.New("the watch has been renewed")
	// ErrEmpty marks a watch that was accepted, and ended at once with nothing. Some gateways turn a 410 into that.
	ErrEmpty = errors.New("the watch ended at once, with no event")
)

// Lasting is a watch whose position doesn't expire while it is quiet.
//
// Bookmarks see to that where the server sends them: they show that the watch works, and move its position.
// Without them a quiet watch looks like a stalled one, and can't be replaced once etcd has been compacted.
// So it is given a short timeout, and its punctual end takes the place of the bookmark. That end travels behind
// the events, and so shows that none is missing up to the version at which a successor was opened well before.
type Lasting struct {
	*Feed
	ctx    context.Context
	client *Client
	plan   plan
	asked  time.Time
	// heard is set once the present feed has given an event or a bookmark.
	heard bool
	// next is to take over from the present feed, and may be nil. It is due once that feed has been closed.
	next *successor
	due  bool
	// over is set when the watch is to end before its next event.
	over bool
}

// Follow opens a watch at a position, which it then moves. A brief one soon gives a bookmark or ErrRenewed.
// The error may be ErrOver, since a gateway may keep back the headers of a quiet watch.
func (c *Client) Follow(ctx context.Context, from *Position, brief bool) (*Lasting, error) {
	w := &Lasting{ctx: ctx, client: c, plan: from.pulse.plan(c, brief), asked: time.Now()}
	w.next = w.startSuccessor(from)
	feed, err := c.watchBy(ctx, from, w.plan)
	from.pulse.noteHeaders(time.Since(w.asked))
	if err != nil {
		w.dropSuccessor()
		from.pulse.noteBreak(err, time.Since(w.asked))
		if errors.Is(err, kubeclient.ErrSilent) && !w.plan.isShort() {
			return nil, ErrOver
		}
		return nil, err
	}
	w.Feed = feed
	return w, nil
}

func (c *Client) watchBy(ctx context.Context, from *Position, p plan) (*Feed, error) {
	patient := *c
	patient.SilenceTimeout = p.silence
	return patient.Watch(ctx, from, p.timeout)
}

// Next returns the next event, ErrRenewed, or why the watch has ended.
func (w *Lasting) Next() (wire.Event, error) {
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
	w.heard, w.over = true, isBookmark && w.plan.held
	w.position.pulse.noteEvent(isBookmark)
	if isBookmark || !w.client.lacksBookmarks() {
		w.dropSuccessor()
	}
	return event, nil
}

// end returns what the end of the present feed means.
func (w *Lasting) end(err error) error {
	pulse, lasted := &w.position.pulse, time.Since(w.asked)
	switch {
	case errors.Is(err, ErrOver) && !errors.Is(err, kubeclient.ErrSilent):
		return w.renew()
	case w.heard && !errors.Is(err, kubeclient.ErrSilent):
		return err
	case lasted < minSpan && time.Since(w.Opened) < Settled && !kubeclient.IsAnswer(err):
		return fmt.Errorf("%w: %w", ErrEmpty, err)
	default:
		pulse.noteBreak(err, lasted)
		return err
	}
}

// renew follows a feed that has had its time. It returns ErrOver unless the successor can take over.
func (w *Lasting) renew() error {
	w.position.pulse.hadItsTime = true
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
		w.position.pulse.held = start.unknowable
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
func (w *Lasting) mustMove() bool {
	pulse := &w.position.pulse
	if !w.client.lacksBookmarks() && !pulse.expires {
		_, err := w.client.probeAt(w.ctx, w.position.resourceVersion)
		pulse.expires = kubeclient.Code(err) == http.StatusGone
		return pulse.expires
	}
	return true
}

func (w *Lasting) handOver() error {
	w.Feed.Close()
	w.due, w.position.pulse.hadItsTime = true, false
	w.position.pulse.noteRenewed()
	return ErrRenewed
}

// adoptSuccessor waits for the successor's headers, which a gateway may keep back until the end.
func (w *Lasting) adoptSuccessor() error {
	s, position := w.next, w.position
	w.next, w.due = nil, false
	start, _ := s.start()
	w.plan, w.asked, w.heard = s.plan, start.known, false
	w.next = w.startSuccessor(position)
	feed, err := s.await()
	if err != nil {
		position.headless = errors.Is(err, kubeclient.ErrSilent)
		position.pulse.noteBreak(err, time.Since(w.asked))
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
func (w *Lasting) startSuccessor(position *Position) *successor {
	if !w.plan.isShort() || position.pulse.bookmarked && !w.client.lacksBookmarks() {
		return nil
	}
	wait := time.Until(w.asked.Add(w.plan.timeout - w.plan.lead))
	return startSuccessor(w.ctx, w.client, position.pulse.shortPlan(w.client), wait, position.version())
}

func (w *Lasting) dropSuccessor() {
	if s := w.next; s != nil {
		w.next = nil
		s.close()
	}
}

// Close ends the watch.
func (w *Lasting) Close() {
	w.Feed.Close()
	w.dropSuccessor()
}
