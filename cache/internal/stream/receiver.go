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

// receiver opens the stream's upstream watches, and applies their events to the store.
type receiver struct {
	*Config
	contents *contents
	verifier *verifier
	judge    *judge
	// bookmarkDue is set while a brief watch has yet to give its bookmark.
	bookmarkDue atomic.Bool
	// opened is the watch that a streaming list has left, or nil. hangUp, if set, ends it.
	opened *kube.Watch
	hangUp context.CancelFunc
	// wasSound is set if the last watch has shown that the next can follow unchecked.
	wasSound bool
	// tried ends once a watch has been accepted, or has failed.
	tried     context.Context
	markTried context.CancelFunc
}

func (rc *receiver) dropOpened() {
	if rc.opened != nil {
		rc.opened.Close()
	}
	if rc.hangUp != nil {
		rc.hangUp()
	}
	rc.opened, rc.hangUp = nil, nil
}

// receive runs one watch until it ends.
func (rc *receiver) receive(ctx context.Context, brief bool) result {
	v := rc.contents.view()
	if v.Store == nil {
		return outdatedBy("retry")
	}
	defer rc.dropOpened()
	defer rc.bookmarkDue.Store(false)
	watches, position := rc.Metrics.UpstreamWatches.WithLabelValues(rc.Name, "shared"), v.lastList.position
	watches.Inc()
	if rc.opened != nil {
		defer context.AfterFunc(ctx, rc.hangUp)()
	} else {
		rc.bookmarkDue.Store(brief)
		var err error
		if rc.opened, err = rc.Client.Watch(ctx, position, brief); err != nil {
			return resultOfWatch(err)
		}
	}
	feed := rc.opened
	defer rc.noteOpen()()
	rc.markTried()

	for {
		event, err := feed.Next()
		if errors.Is(err, kube.ErrRenewed) {
			watches.Inc()
			event, err = renewalAt(v.Store.Type(), position), nil
		}
		if errors.Is(err, kube.ErrOver) {
			rc.contents.noteContact(0) // a gateway may have sent the headers only now
		}
		if err != nil {
			rc.wasSound = feed.WasSound(err) && !rc.verifier.mayBeOrphaned(v.Store)
			return resultOfWatch(err)
		}
		if r := rc.apply(v.Store, event); r.outcome != succeeded {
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
func (rc *receiver) noteOpen() (noteClosed func()) {
	rc.judge.noteAccepted()
	rc.contents.update(func(v *View) { v.contact.failure, v.contact.watchOpen = nil, true })
	settling := time.AfterFunc(kube.Settled, func() { rc.contents.noteContact(0) })
	return func() {
		rc.contents.update(func(v *View) { v.contact.watchOpen = false })
		if !settling.Stop() {
			rc.judge.noteLasted()
		}
	}
}

func (rc *receiver) apply(st *store.Store, event wire.Event) result {
	if event.Object.Type().Format != rc.Format {
		return resultOf(source.Miss(source.UnknownFormat))
	}
	isBookmark := event.Type == watch.Bookmark
	// An orphaned watch still gets bookmarks, which would move the store past objects that it never heard of.
	if isBookmark && rc.verifier.mayBeOrphaned(st) {
		if _, err := rc.verifier.currentVersion(rc.verifier.tasks.Context(), st); err != nil {
			return outdatedBy("workspace") // the watch's position has passed the bookmark, so it can't resume
		}
	}
	if err := st.Apply(event); err != nil {
		return rc.contents.reset(st, err)
	}

	rc.judge.noteEvent()
	if isBookmark {
		rc.bookmarkDue.Store(false)
		rc.contents.noteContact(0)
	} else {
		rc.Received.Add(1)
		rc.contents.noteContact(1)
	}
	rc.Budget.Enforce()
	return resultOf(nil)
}
