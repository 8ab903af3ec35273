package kubetest

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// bookmarkLead is how long before a watch's timeout the server sends a bookmark.
const bookmarkLead = 2 * time.Second

// watchBody is the body of a watch. Like the real server, it accepts a version from the future and stays silent.
type watchBody struct {
	link      *Link
	ctx       context.Context
	selection Selection
	encoder   encoder

	deadline, lastBookmark <-chan time.Time
	from, opened           uint64
	// next is the index of the first write that has not been looked at.
	next int
	// cuts and bookmarks are the counts that the watch has acted on.
	cuts, bookmarks int
	pending         bytes.Buffer
	over            bool
	// spared is set if the link was stalled before the watch began.
	spared, stalled bool
	idleLimit       time.Duration
}

func (l *Link) openWatchLocked(ctx context.Context, query url.Values, selection Selection, e encoder) io.Reader {
	c := l.cluster
	w := &watchBody{
		link: l, ctx: ctx, selection: selection, encoder: e, opened: c.version, cuts: l.cuts, bookmarks: c.bookmarks,
		spared: l.faults.Stalled, idleLimit: l.faults.IdleLimit,
	}
	if seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")); seconds > 0 {
		timeout := time.Duration(seconds) * time.Second
		w.deadline, w.lastBookmark = time.After(timeout), time.After(timeout-bookmarkLead)
	}
	w.from, _ = strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	switch {
	case l.faults.IgnoreVersion, query.Get("sendInitialEvents") == "true":
		w.from = c.version
		state := c.stateLocked(c.version, selection)
		for _, key := range slices.Sorted(maps.Keys(state)) {
			w.pending.Write(e.event(watch.Added, state[key]))
		}
		if query.Has("sendInitialEvents") {
			w.pending.Write(e.event(watch.Bookmark, Item{Version: c.version}))
		}
	case w.from < c.expired && l.faults.HideExpiry:
		w.over = true
	case w.from < c.expired:
		w.pending.Write(e.gone())
		w.over = true
	}
	return w
}

func (w *watchBody) Read(p []byte) (int, error) {
	var idle <-chan time.Time
	if w.idleLimit > 0 {
		idle = time.After(w.idleLimit)
	}
	for w.pending.Len() == 0 {
		if w.over {
			return 0, io.EOF
		}
		changed, err := w.produce()
		if err != nil {
			return 0, err
		}
		if w.pending.Len() > 0 {
			break
		}
		select {
		case <-changed:
		case <-w.lastBookmark:
			w.bookmarks = -1
		case <-w.deadline:
			w.over = !w.stalled
		case <-idle:
			return 0, ErrDown
		case <-w.ctx.Done():
			return 0, w.ctx.Err()
		}
	}
	return w.pending.Read(p)
}

// produce sends the next event, if there is one.
func (w *watchBody) produce() (changed <-chan struct{}, err error) {
	l, c := w.link, w.link.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	w.stalled = w.stalled || l.faults.Stalled && !w.spared
	switch {
	case l.faults.Down || l.cuts != w.cuts:
		return nil, ErrDown
	case l.faults.Deaf, w.stalled:
		return c.changed, nil
	}
	for w.next < len(c.writes) && w.pending.Len() == 0 {
		w.send(c.writes[w.next])
		w.next++
	}
	if w.pending.Len() == 0 && w.bookmarks != c.bookmarks && c.Resource != "events" && !l.faults.NoBookmarks {
		w.bookmarks = c.bookmarks
		w.pending.Write(w.encoder.event(watch.Bookmark, Item{Version: c.version}))
	}
	return c.changed, nil
}

func (w *watchBody) send(step write) {
	l, recreated := w.link, w.link.cluster.recreated
	before, after := w.selection.Matches(step.before), w.selection.Matches(step.after)
	orphaned := w.opened < recreated && recreated < step.version
	switch {
	case step.version <= w.from, !before && !after, orphaned, step.version == l.faults.Lose:
		return
	case !after:
		step.before.Version = step.version
		w.pending.Write(w.encoder.event(watch.Deleted, step.before))
	case before:
		w.pending.Write(w.encoder.event(watch.Modified, step.after))
	default:
		w.pending.Write(w.encoder.event(watch.Added, step.after))
	}
	if l.faults.DownAfter == 1 {
		l.faults.Down = true
		l.cuts++
	}
	l.faults.DownAfter = max(l.faults.DownAfter-1, 0)
}
