package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// serveWatch narrows one watch of the whole collection, and ends it with 410 when the scope changes.
func (h *viewHandler) serveWatch(w *answer.Writer, r *viewRead, open *openWatch) {
	read := r.forCache()
	if read.Resumes() && !r.entry.Accepts(wire.ParseVersion(read.ResourceVersion), r.currentVersion) {
		h.expire(w, r.request, open)
		return
	}
	watcher, err := h.openWatcher(w, r, open, read)
	if err != nil {
		h.fail(w, r.request, err)
		return
	}
	defer watcher.Close()

	// A lost right is a change of scope too.
	end := func(cause error) {
		if apierrors.IsForbidden(cause) {
			cause = view.ErrChanged
		}
		open.end(cause)
	}
	interval := h.core.settings.AuthorizationTTL
	if !r.scope.IsBeyondRBAC {
		interval = max(interval, h.core.settings.RBACDecisionTTL)
	}
	gate := &viewGate{scope: r.scope, monitor: view.Monitor{
		Interval: interval,
		Resolve: func(ctx context.Context) (*view.Scope, error) {
			scope, _, err := r.resolve(ctx)
			return scope, err
		},
	}}
	if r.scope.Whole != nil {
		whole := newGate(h.core.access, r.scope.Whole, watcher, end)
		defer whole.close()
		gate.passage = whole
	} else {
		parts := newPartsGate(h.core.access, r.scope.Parts, watcher, end)
		defer parts.close()
		gate.passage = parts
	}
	// What the scope was made from stops with the core, so the consumer must come back to the next one.
	defer context.AfterFunc(h.core.replaced, func() { open.end(errDraining) })()
	defer context.AfterFunc(r.edited, func() { open.end(view.ErrChanged) })()
	defer gate.monitor.Start(r.Context(), r.scope, r.entry, open.end)()
	defer open.end(nil)
	h.watches.relay(w, r.request, open, watcher, gate)
}

func (h *viewHandler) openWatcher(
	w *answer.Writer, r *viewRead, open *openWatch, read *cache.Request,
) (*cache.Watcher, error) {
	if r.scope.Whole == nil {
		if read.Unshared != "" {
			return nil, r.refusal(read.Unshared)
		}
		// Where a stream can't serve for a while, only the proxy's credential can make up for it.
		read.Consumer = h.core.asProxy
	}
	if !read.Resumes() {
		floor, err := r.entry.Floor(r.currentVersion)
		if err != nil {
			return nil, err
		}
		isStreamingList := read.SendInitialEvents != nil && *read.SendInitialEvents
		if isStreamingList && read.ResourceVersion != "" && wire.ParseVersion(read.ResourceVersion) < floor {
			read.ResourceVersion = wire.FormatVersion(floor)
		}
	}
	read.Namespaces = r.scope.Part()

	watcher, err := h.watches.open(w, r.request, open, read)
	if miss, ok := errors.AsType[cache.Miss](err); ok {
		return nil, h.whyNotOpened(r, source.Reason(miss))
	}
	if err != nil || r.scope.Whole != nil {
		return watcher, err
	}
	if from, why := watcher.Source(); from != source.Cache && why != source.BeforeHistory && why != source.StreamDown {
		watcher.Close()
		return nil, r.refusal(why)
	}
	return watcher, nil
}

// whyNotOpened explains a watch that the cluster has refused, and that can't be forwarded for its own words.
func (h *viewHandler) whyNotOpened(r *viewRead, why source.Reason) error {
	g := view.Gatherer{
		Transport: r.consumer, Collection: r.plan.Target.Collection, Accept: wire.ListAccept(wire.MetadataAccept),
	}
	g.Selector, g.Namespace = r.plan.Options.Selector, r.ownNamespace()
	if _, err := g.Whole(r.Context(), 1); err != nil && (r.scope.Whole != nil || !apierrors.IsForbidden(err)) {
		return err // such as for a selector that the cluster doesn't know
	}
	if r.scope.Whole == nil {
		return r.refusal(cmp.Or(why, source.ProxyNotAllowed))
	}
	return apierrors.NewMethodNotSupported(g.GroupResource(), "watch")
}

// expire answers as the API server does a watch from a version that is too old: with an event, and not a status.
func (h *viewHandler) expire(w *answer.Writer, r *request, open *openWatch) {
	w.Label(source.Proxy, source.ViewChanged)
	encoding := r.plan.Preference.Encoding
	events, err := h.watches.openEvents(w, r, encoding, nil, open.end)
	if err != nil {
		return
	}
	defer events.Close()
	var last wire.Batch
	last.AddError(encoding, view.ErrChanged.ErrStatus)
	_ = events.Send(&last) // the watch is over either way
	h.watches.ended(nameOfEnd(view.ErrChanged, false))
}

// viewGate lets through what a scope shows, for as long as that is known to be the consumer's scope.
type viewGate struct {
	passage
	scope   *view.Scope
	monitor view.Monitor
}

func (g *viewGate) next(ctx context.Context) (*wire.Batch, error) {
	for {
		batch, err := g.passage.next(ctx)
		if err == nil {
			err = g.monitor.Await(ctx)
		}
		if err != nil {
			if apierrors.ReasonForError(err) == "" && g.monitor.InDoubt() {
				err = io.EOF // which has no final bookmark
			}
			return nil, err
		}
		batch.Edit(g.show)
		if batch.Len() > 0 {
			return batch, nil
		}
		batch.Reset()
	}
}

func (g *viewGate) show(event wire.Event) *wire.Object {
	shown := g.scope.Show(event.Object)
	if shown != event.Object && event.Type == watch.Modified {
		return nil // a name alone never changes
	}
	return shown
}

var errUnconfirmed = apierrors.NewServiceUnavailable(
	"the cluster answers none of watchproxy's access checks for this watch of a view: list again")

// partsGate is the gate of a consumer that may not watch the whole collection. All its events have come on
// the proxy's credential, so each needs every lease, and there is no watch of the consumer's own to fall back on.
type partsGate struct {
	watcher feed
	leases  []*access.Lease
}

func newPartsGate(checker *access.Checker, permits []*access.Permit, watcher feed, end func(error)) *partsGate {
	g := &partsGate{watcher: watcher}
	for _, permit := range permits {
		g.leases = append(g.leases, checker.Hold(permit, access.Watch{End: end, Unshare: func() {}, Share: func() {}}))
	}
	return g
}

func (g *partsGate) next(ctx context.Context) (*wire.Batch, error) {
	batch, err := g.watcher.Next()
	if err != nil {
		return nil, err
	}
	arrived := batch.Arrived
	if !batch.Shared {
		arrived = time.Now()
	}
	for _, lease := range g.leases {
		if lease.Covers(arrived) {
			continue
		}
		if covered, err := lease.Await(ctx, arrived); !covered {
			return nil, cmp.Or[error](err, errUnconfirmed)
		}
	}
	return batch, nil
}

func (g *partsGate) lag() (events int, age time.Duration) { return g.watcher.Lag() }

func (g *partsGate) close() {
	for _, lease := range g.leases {
		lease.Release()
	}
}
