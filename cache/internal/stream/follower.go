package stream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// follower opens the stream's upstream watches, and applies their events to the store.
type follower struct {
	*Config
	contents *contents
	verifier *verifier
	judge    *judge
	// bookmarkDue is set while a brief watch has yet to give its bookmark.
	bookmarkDue atomic.Bool
}

// follow runs one watch until it ends.
func (f *follower) follow(ctx context.Context, brief bool) result {
	v := f.contents.view()
	if v.Store == nil {
		return outdatedBy("retry")
	}
	f.bookmarkDue.Store(brief)
	defer f.bookmarkDue.Store(false)

	watches, position := f.Metrics.UpstreamWatches.WithLabelValues(f.Name, "shared"), v.lastList.position
	watches.Inc()
	feed, err := f.Client.Watch(ctx, position, brief)
	if err != nil {
		return resultOfWatch(err)
	}
	defer feed.Close()
	defer f.noteOpen()()

	for {
		event, err := feed.Next()
		if errors.Is(err, kube.ErrRenewed) {
			watches.Inc()
			event, err = renewalAt(v.Store.Type(), position), nil
		}
		if errors.Is(err, kube.ErrOver) {
			f.contents.noteContact(0) // a gateway may have sent the headers only now
		}
		if err != nil {
			return resultOfWatch(err)
		}
		if r := f.apply(v.Store, event); r.outcome != succeeded {
			return r
		}
	}
}

func resultOfWatch(end error) result {
	if errors.Is(end, kube.ErrOver) {
		return result{outcome: watchOver}
	}
	return resultOf(end)
}

// renewalAt is the bookmark that a renewal stands for. A store that is amid the deletions of that version ignores it.
func renewalAt(t *wire.Type, position *kube.Position) wire.Event {
	return wire.Event{Type: watch.Bookmark, Object: t.Bookmark(position.ResourceVersion(), false)}
}

// noteOpen records an accepted watch. That counts as contact only once it has lasted, or given an event.
func (f *follower) noteOpen() (noteClosed func()) {
	f.judge.noteAccepted()
	f.contents.update(func(v *View) { v.contact.failure, v.contact.watchOpen = nil, true })
	settling := time.AfterFunc(kube.Settled, func() { f.contents.noteContact(0) })
	return func() {
		f.contents.update(func(v *View) { v.contact.watchOpen = false })
		if !settling.Stop() {
			f.judge.noteLasted()
		}
	}
}

func (f *follower) apply(st *store.Store, event wire.Event) result {
	if event.Object.Type().Format != f.Format {
		return resultOf(source.Miss(source.UnknownFormat))
	}
	isBookmark := event.Type == watch.Bookmark
	// An orphaned watch still gets bookmarks, which would move the store past objects that it never heard of.
	if isBookmark && f.verifier.mayBeOrphaned(st) {
		if _, err := f.verifier.currentVersion(f.verifier.tasks.Context(), st); err != nil {
			return outdatedBy("workspace") // the watch's position has passed the bookmark, so it can't resume
		}
	}
	if err := st.Apply(event); err != nil {
		return f.contents.reset(st, err)
	}

	f.judge.noteEvent()
	if isBookmark {
		f.bookmarkDue.Store(false)
		f.contents.noteContact(0)
	} else {
		f.Received.Add(1)
		f.contents.noteContact(1)
	}
	f.Budget.Enforce()
	return resultOf(nil)
}
