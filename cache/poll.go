package cache

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// baselineKey names a list that a consumer was given. An API that can't watch may
// have no versions to speak of, so that list is the only record of what the consumer holds.
type baselineKey struct {
	consumer string
	apipath.Collection
	format                          wire.Format
	labels, fields, resourceVersion string
	// next is the continue token of a list that has more pages to come.
	next string
}

func baselineFor(r *Request, resourceVersion string) baselineKey {
	return baselineKey{r.ConsumerKey, r.Collection, r.Preference.Format, r.Selector.Labels, r.Selector.Fields, resourceVersion, ""}
}

func pagesBefore(r *Request, next string) baselineKey {
	key := baselineFor(r, "")
	key.next = next
	return key
}

// Remember returns the transport for the list of a polled resource. It keeps the answer for the watch that follows.
func (c *Cache) Remember(r *Request) http.RoundTripper { return rememberer{c, r} }

type rememberer struct {
	cache   *Cache
	request *Request
}

func (m rememberer) RoundTrip(request *http.Request) (*http.Response, error) {
	r := m.request
	// A server may ignore a limit, so clients take a list in one piece.
	request = request.Clone(request.Context())
	values := request.URL.Query()
	values.Del("limit")
	request.URL.RawQuery = values.Encode()
	request.Header.Del("Accept-Encoding")
	response, err := r.Consumer.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	document, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(document))
	if list, err := m.cache.consumerClient(r).Decode(document, response.Header); err == nil {
		m.keep(list)
	}
	return response, nil
}

// keep makes a baseline only of a whole list: a server may page unasked.
func (m rememberer) keep(page *wire.List) {
	r, items := m.request, page.Items
	if r.Continue != "" {
		earlier, ok := m.cache.baselines.get(pagesBefore(r, r.Continue))
		if !ok {
			return
		}
		items = slices.Concat(earlier, items)
	}
	key := baselineFor(r, page.ResourceVersion)
	if page.Continue != "" {
		key = pagesBefore(r, page.Continue)
	}
	m.cache.baselines.put(key, items)
}

// pollFeed makes a watch out of lists, on the consumer's own credential.
type pollFeed struct {
	watcher *Watcher
	client  *upstream.Client
	outage  outage
	held    []*wire.Object
	pending []wire.Event
	arrived time.Time
}

var errPollEnded = expired("a watch by polling can't be resumed: list again")

func (w *Watcher) openPolled() (feed, error) {
	r := w.request
	f := &pollFeed{watcher: w, client: w.cache.consumerClient(r), outage: w.newOutage()}
	page, err := f.client.List(w.ctx, nil, nil)
	if err != nil {
		if !kubeclient.IsTransient(err) {
			err = Miss(source.Polled)
		}
		return nil, err
	}
	w.Encoding, w.Warnings = page.Type.Encoding, page.Warnings

	baseline, remembered := w.cache.baselines.get(baselineFor(r, r.ResourceVersion))
	switch {
	case r.WantsState():
		if r.SendInitialEvents == nil {
			// The consumer may come from a list that had no version, and hold what has gone since.
			f.pending = vanished(baseline, page.Items)
		}
		f.held, f.arrived = page.Items, time.Now()
		return w.newStateFeed(page.Type, page.ResourceVersion, page.Items, f), nil
	case !r.HasVersion():
		f.held = page.Items
	case remembered:
		f.held = baseline
	default:
		// The cluster's state at that version is no substitute: an event has its object's
		// version, which may be older than other objects that the consumer holds.
		return endedFeed{errPollEnded}, nil
	}
	f.advance(page.Items)
	return f, nil
}

// vanished returns the deletions that may follow the later list's objects. That of a name
// which is in use again would take the new object from the consumer.
func vanished(before, after []*wire.Object) []wire.Event {
	inUse := make(map[string]bool, len(after))
	for _, o := range after {
		inUse[o.Key] = true
	}
	deletions, _ := difference(before, after)
	return slices.DeleteFunc(deletions, func(e wire.Event) bool { return inUse[e.Object.Key] })
}

// difference returns the events that lead from one list to another.
func difference(before, after []*wire.Object) (deletions, changes []wire.Event) {
	gone := make(map[string]*wire.Object, len(before))
	for _, o := range before {
		gone[o.Key] = o
	}
	for _, o := range after {
		old := gone[o.Key]
		if old == nil || old.UID != o.UID {
			changes = append(changes, wire.Event{Type: watch.Added, Object: o})
			continue
		}
		if delete(gone, o.Key); !old.SameContent(o) {
			changes = append(changes, wire.Event{Type: watch.Modified, Object: o})
		}
	}
	for _, o := range before {
		if gone[o.Key] != nil {
			deletions = append(deletions, wire.Event{Type: watch.Deleted, Object: o})
		}
	}
	return deletions, changes
}

func (f *pollFeed) advance(items []*wire.Object) {
	store.SortByVersion(items)
	deletions, changes := difference(f.held, items)
	f.pending = append(append(f.pending, deletions...), changes...)
	f.held, f.arrived = items, time.Now()
}

func (f *pollFeed) read(batch *wire.Batch) (feed, error) {
	w := f.watcher
	if len(f.pending) == 0 && !backoff.Sleep(w.ctx, w.cache.opts.Settings.PollInterval) {
		return nil, context.Cause(w.ctx)
	}
	for len(f.pending) == 0 {
		page, err := f.client.List(w.ctx, nil, nil)
		if err == nil {
			f.outage.end()
			f.advance(page.Items)
			break
		}
		if err := f.outage.waitOut(err); err != nil {
			return nil, err
		}
	}
	for ; len(f.pending) > 0 && !batch.Full(); f.pending = f.pending[1:] {
		event := f.pending[0]
		batch.Add(event.Type, event.Object, f.arrived)
		if version := event.Object.ResourceVersion; version != "" {
			// A consumer that comes back with this version holds more than the list that had it.
			w.cache.baselines.remove(baselineFor(w.request, version))
		}
	}
	return nil, nil
}

func (*pollFeed) farewell() (*wire.Object, error) { return nil, errPollEnded }

func (*pollFeed) close() {}
