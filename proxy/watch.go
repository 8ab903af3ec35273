package proxy

import (
	"errors"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/status"
)

// errTimedOut ends a watch cleanly, with a final bookmark.
var errTimedOut = errors.New("the watch's timeoutSeconds has passed")

// openWatch is a Reader's watch, on its way to a consumer.
type openWatch struct {
	read.Watch
	x    *exchange
	drop wire.Drop
	// takesBookmarks is set if the consumer has asked for them.
	takesBookmarks bool
	// events is nil for a part of the fleet's watch.
	events deliver.Events
	batch  wire.Batch
}

// serveWatch is the way of every watch that isn't forwarded: of one cluster, a view or the fleet.
//
// Go halves an idle goroutine's stack from 16 KiB only if less than 3.2 KiB are in use, the server's frames included.
// So whatever has large locals is in a function of its own, which has returned by the time that a watch waits.
func (r *request) serveWatch() {
	w := r.openWatch()
	if w == nil {
		return
	}
	defer w.Close()
	err := r.openEvents(w)
	if err != nil {
		return
	}
	defer w.events.Close()

	for err == nil {
		if err = w.next(&w.batch); err == nil && w.batch.Len() > 0 {
			err = w.send()
		}
	}
	w.finish(err)
}

// openWatch returns nil once the request is answered.
//
//go:noinline
func (r *request) openWatch() *openWatch {
	watch, err := r.reader.Watch(r.Context(), r.read)
	if err != nil {
		r.fail(err)
		return nil
	}
	return r.follow(watch)
}

// follow labels the answer, and puts the watch in its cluster's status.
func (r *request) follow(watch read.Watch) *openWatch {
	first := watch.Status()
	r.w.Label(first.Source, first.Reason)
	if r.backend != nil {
		r.backend.names.Resolve(r.consumer, r.read.Prefix, func(string) {})
		r.shown.Store(&shownWatch{watch, r.read.Selector.Labels, r.read.Selector.Fields})
	}
	return &openWatch{Watch: watch, x: r.exchange, drop: r.plan.Drop, takesBookmarks: r.read.Bookmarks}
}

// openEvents sends the headers, over HTTP or as a WebSocket's handshake, and starts the watch's timer.
//
//go:noinline
func (r *request) openEvents(w *openWatch) (err error) {
	if r.read.Timeout > 0 {
		r.endAfter(r.read.Timeout, errTimedOut)
	}
	switch head, initial := w.Status().Head, r.read.SendInitialEvents; {
	case r.plan.WebSocket:
		w.events, err = deliver.Socket{
			PingInterval: r.common.Settings.WebSocketPingInterval, StallTimeout: r.common.Settings.StalledConsumerTimeout,
			Refuse: func(err error) { w.x.w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error())) },
			Gone:   r.end,
		}.Open(r.w, r.Request, head.Encoding, head.Warnings)
	case initial != nil && *initial:
		w.events, err = deliver.OpenStreamingList(r.w, r.Request, head.Encoding, head.Warnings)
	default:
		w.events, err = deliver.OpenHTTP(r.w, head.Encoding, head.Warnings)
	}
	return err
}

// next is the watch's Next, with the events as the consumer is to get them, and counted.
func (w *openWatch) next(batch *wire.Batch) error {
	x := w.x
	x.charge.progress.Add(1)
	if err := w.Next(x.ctx, batch); err != nil || batch.Len() == 0 {
		return err
	}
	if w.drop.In(batch.Events()[0].Object.Type().Encoding) {
		batch.Edit(func(event wire.Event) *wire.Object { return event.Object.WithoutManagedFields() })
	}
	x.meter.AddEvents(batch.Len())
	if x.backend != nil {
		x.backend.eventsSent.Add(uint64(batch.Len()))
	}
	return nil
}

// send writes a batch, with a buffer only if there is one to spare: a consumer that doesn't read would keep it.
func (w *openWatch) send() error {
	if size := w.batch.Size(); size > smallBatchBytes {
		spare := w.x.common.memory.Brief.NewHold()
		defer spare.Close()
		if !spare.Take(batchBytes + int64(size)) {
			w.batch.DropBuffer()
		}
	}
	return w.events.Send(&w.batch)
}

//go:noinline
func (w *openWatch) finish(cause error) {
	w.x.noteEnd(cause)
	if read.Last(w.Watch, &w.batch, cause, w.takesBookmarks); w.batch.Len() > 0 {
		_ = w.events.Send(&w.batch) // the watch is over either way
	}
}

func (x *exchange) noteEnd(cause error) {
	x.cut = cutBy(cause)
	x.endCause = nameOfEnd(cause, x.w.Stalled() || x.cut == status.IncidentStalled)
	if name := x.backend.name(); x.backend != nil && x.common.isServed(name) { // a cluster that was removed has no series
		x.common.metrics.WatchesEnded.WithLabelValues(name, x.endCause).Inc()
	}
}

// nameOfEnd is the metric's word for why a watch ended.
func nameOfEnd(cause error, stalled bool) string {
	_, isBusy := errors.AsType[*fair.Refusal](cause)
	switch {
	case stalled:
		return "stalled"
	case isBusy:
		return "memory"
	case errors.Is(cause, errTimedOut):
		return "timeout"
	case errors.Is(cause, errDraining):
		return "drain"
	case errors.Is(cause, io.EOF):
		return "upstream"
	case apierrors.IsResourceExpired(cause), apierrors.IsGone(cause):
		return "expired"
	case apierrors.IsForbidden(cause), errors.Is(cause, errTokenRevoked):
		return "revoked"
	case apierrors.IsServiceUnavailable(cause):
		return "stale"
	case apierrors.ReasonForError(cause) != "":
		return "error"
	default:
		return "consumer"
	}
}
