package cache

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// dedicatedFeed is an upstream watch on the consumer's own credential, with reconnect and resume.
type dedicatedFeed struct {
	watcher  *Watcher
	client   *upstream.Client
	position *upstream.Position
	open     *upstream.Feed
	outage   outage
	typ      *wire.Type

	// initial is set while upstream's own initial events may still be coming. They are in key
	// order, so no version among them is one to resume from.
	initial bool
	// delivered is set once an event has come.
	delivered bool
	// bridging is set for the first watch of a consumer that needs only a bookmark to reach a stream's history.
	bridging bool
	// proven is set when the position is known not to be ahead of the cluster.
	proven bool
	// listening is when the open watch was first read, or zero.
	listening time.Time
}

func (w *Watcher) newDedicatedFeed(position *upstream.Position, why Miss) *dedicatedFeed {
	bridging := why == Miss(source.BeforeHistory)
	return &dedicatedFeed{
		watcher: w, client: w.cache.consumerClient(w.request), position: position,
		outage: w.newOutage(), bridging: bridging, proven: bridging,
	}
}

// openDedicated opens the first upstream watch, whose refusal is the consumer's answer.
func (w *Watcher) openDedicated(why Miss) (feed, error) {
	r := w.request
	d := w.newDedicatedFeed(upstream.At(r.ResourceVersion), why)
	var state upstream.Page
	if r.WantsState() || !r.HasVersion() {
		var err error
		if state, err = d.findStart(); err != nil {
			return nil, err
		}
	}

	err := d.connect()
	switch code := kubeclient.Code(err); {
	case code == http.StatusGone:
		w.Encoding = r.Preference.Encoding
		return endedFeed{d.noteExpired(err)}, nil
	case err != nil && kubeclient.IsTransient(err) && code != http.StatusInternalServerError: // which a malformed version gets
		return nil, err
	case err != nil:
		return nil, why
	}
	w.Encoding, w.Warnings = d.open.Encoding, d.open.Warnings
	if state.List == nil {
		return d, nil
	}
	return d.after(state)
}

// findStart gets the state, if it is wanted, and the version to watch from. A list gives both for certain,
// from any server. If the consumer may not list, or lists have no version, the watch itself has to.
func (d *dedicatedFeed) findStart() (state upstream.Page, err error) {
	r, ctx := d.watcher.request, d.watcher.ctx
	var version string
	if !r.WantsState() {
		version, err = d.currentVersion()
	} else if state, err = d.client.FirstPage(ctx, nil); err == nil {
		version = state.ResourceVersion
	}
	switch {
	case err != nil && kubeclient.IsTransient(err):
		return state, err
	case version != "" && version != "0":
		d.position, d.proven = upstream.At(version), true
		return state, nil
	default:
		d.initial = true
		return upstream.Page{}, nil
	}
}

// after returns a feed that sends a list's pages, and then goes on with d.
func (d *dedicatedFeed) after(page upstream.Page) (feed, error) {
	w := d.watcher
	asked, listed := wire.ParseVersion(w.request.ResourceVersion), wire.ParseVersion(page.ResourceVersion)
	if listed != 0 && listed < asked {
		d.close()
		return endedFeed{aheadOfCluster(asked, listed)}, nil
	}
	if page.Type.Encoding != w.Encoding {
		d.close()
		return nil, Miss(source.UnknownFormat)
	}
	d.typ, w.filter.ListedAt = page.Type, listed
	state := w.newStateFeed(page.Type, page.ResourceVersion, page.Items, d)
	state.more = func() (items []*wire.Object, err error) {
		if page.Continue == "" {
			return nil, io.EOF
		}
		if page, err = d.client.NextPage(w.ctx, page); err != nil {
			return nil, err
		}
		return page.Items, nil
	}
	return state, nil
}

func (d *dedicatedFeed) currentVersion() (string, error) {
	// A consumer's rights may be for one name only.
	var selector url.Values
	if name := d.watcher.request.Selector.Pinned(query.NameField); name != "" {
		selector = url.Values{"fieldSelector": {fields.OneTermEqualSelector(query.NameField, name).String()}}
	}
	return d.client.CurrentVersion(d.watcher.ctx, selector)
}

func (d *dedicatedFeed) connect() (err error) {
	w, client, timeout := d.watcher, *d.client, upstream.LongTimeout()
	if d.bridging {
		timeout, d.bridging = upstream.BookmarkTimeout, false
	}
	if r := w.request; d.initial && r.SendInitialEvents != nil {
		client.Query = maps.Clone(client.Query)
		client.Query.Set("sendInitialEvents", strconv.FormatBool(*r.SendInitialEvents))
		client.Query.Set("resourceVersionMatch", string(r.Match))
	}
	w.cache.opts.Metrics.UpstreamWatches.WithLabelValues(w.cache.opts.Cluster, "dedicated").Inc()
	d.open, err = client.Watch(w.ctx, d.position, timeout)
	return err
}

func (d *dedicatedFeed) resumable() bool { return !d.initial && d.position.ResourceVersion() != "" }

func (d *dedicatedFeed) read(batch *wire.Batch) (feed, error) {
	w := d.watcher
	if d.resumable() && d.proven {
		if joined := w.join(d.position); joined != nil {
			return joined, nil
		}
	}
	event, err := d.next()
	if err != nil {
		return nil, d.getOver(err)
	}
	d.typ, d.delivered = event.Object.Type(), true
	d.outage.noteContact()
	d.initial = d.initial && event.Type == watch.Added
	if event.Type != watch.Bookmark {
		w.cache.received.Add(1)
	}
	if event.Type != watch.Bookmark || w.request.Bookmarks {
		batch.Add(event.Type, event.Object, time.Now())
	}
	return nil, nil
}

func (d *dedicatedFeed) next() (wire.Event, error) {
	if d.open == nil {
		if err := d.connect(); err != nil {
			return wire.Event{}, err
		}
		if d.open.Encoding != d.watcher.Encoding {
			return wire.Event{}, expired("the cluster has changed its encoding: list again")
		}
	}
	// After a restore the server accepts a watch from a version that it doesn't have, and stays silent.
	if version := wire.ParseVersion(d.position.ResourceVersion()); !d.proven && version != 0 {
		answer, err := d.currentVersion()
		if current := wire.ParseVersion(answer); current != 0 && current < version {
			return wire.Event{}, aheadOfCluster(version, current)
		}
		if err != nil && kubeclient.IsTransient(err) {
			return wire.Event{}, err
		}
	}
	if d.proven = true; d.listening.IsZero() {
		d.listening = time.Now()
	}
	return d.open.Next()
}

// getOver returns nil once it is time to reconnect, or the error that ends the consumer's watch.
func (d *dedicatedFeed) getOver(err error) error {
	// A watch that the cluster fails is no contact, however long it took to do so.
	if !d.listening.IsZero() && time.Since(d.listening) >= upstream.Settled && !isAnswer(err) {
		d.outage.end()
	}
	d.close()
	d.proven, d.listening = false, time.Time{}
	switch {
	case d.watcher.ctx.Err() != nil:
		return context.Cause(d.watcher.ctx)
	case kubeclient.Code(err) == http.StatusGone:
		return d.noteExpired(err)
	case !d.resumable() && (d.delivered || !d.watcher.request.WantsState()):
		return errPartialState
	case errors.Is(err, upstream.ErrOver):
		return nil
	default:
		return d.outage.waitOut(err)
	}
}

// noteExpired lets the stream remember that the cluster has refused a version before its history.
func (d *dedicatedFeed) noteExpired(err error) error {
	s, version := d.watcher.stream, wire.ParseVersion(d.position.ResourceVersion())
	if s != nil && !d.delivered {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.store != nil && version < s.store.Head() {
			s.versions.expired = max(s.versions.expired, version)
		}
	}
	return err
}

func (d *dedicatedFeed) farewell() (*wire.Object, error) {
	switch {
	case d.initial && d.delivered:
		return nil, errPartialState
	case d.resumable() && d.typ != nil:
		return bookmarkAt(d.typ, d.position), nil
	default:
		return nil, nil
	}
}

func (d *dedicatedFeed) close() {
	if d.open != nil {
		d.open.Close()
		d.open = nil
	}
}
