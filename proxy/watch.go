package proxy

import (
	"errors"
	"io"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// errTimedOut ends a watch cleanly, with a final bookmark.
var errTimedOut = errors.New("the watch's timeoutSeconds has passed")

// serveWatch is the way of every watch that isn't forwarded: of one cluster, a view or the fleet.
//
// Go halves an idle goroutine's stack from 16 KiB only if less than 3.2 KiB are in use, the server's frames included.
// So whatever has large locals is in a function of its own, which has returned by the time that a watch waits.
func (r *request) serveWatch() {
	watch := r.openWatch()
	if watch == nil {
		return
	}
	defer watch.Close()
	events, err := r.openEvents(watch)
	if err != nil {
		return
	}
	defer events.Close()

	var batch wire.Batch
	for err == nil {
		if err = r.next(watch, &batch); err == nil && batch.Len() > 0 {
			err = r.send(events, &batch)
		}
	}
	r.endWatch(watch, events, &batch, err)
}

// openWatch returns nil once the request is answered.
//
//go:noinline
func (r *request) openWatch() read.Watch {
	watch, err := r.reader.Watch(r.Context(), r.read)
	if err != nil {
		r.fail(err)
		return nil
	}
	return watch
}

//go:noinline
func (r *request) endWatch(watch read.Watch, events deliver.Events, batch *wire.Batch, cause error) {
	r.noteEnd(cause)
	if read.Last(watch, batch, cause, r.read.Bookmarks); batch.Len() > 0 {
		_ = events.Send(batch) // the watch is over either way
	}
}

// send writes a batch, with a buffer only if there is one to spare: a consumer that doesn't read would keep it.
func (r *request) send(events deliver.Events, batch *wire.Batch) error {
	if batch.Size() > smallBatchBytes {
		spare := r.common.memory.Brief.NewHold()
		defer spare.Close()
		if !spare.Take(batchBytes + int64(batch.Size())) {
			batch.DropBuffer()
		}
	}
	return events.Send(batch)
}

// openEvents sends the headers, over HTTP or as a WebSocket's handshake, and starts the watch's timer.
//
//go:noinline
func (r *request) openEvents(watch read.Watch) (deliver.Events, error) {
	head := r.noteStart(watch)
	if r.read.Timeout > 0 {
		timer := time.AfterFunc(r.read.Timeout, func() { r.end(errTimedOut) })
		r.atClose(func() { timer.Stop() })
	}
	switch initial := r.read.SendInitialEvents; {
	case r.plan.WebSocket:
		return deliver.Socket{
			PingInterval: r.common.Settings.WebSocketPingInterval, StallTimeout: r.common.Settings.StalledConsumerTimeout,
			Refuse: func(err error) { r.w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error())) },
			Gone:   r.end,
		}.Open(r.w, r.Request, head.Encoding, head.Warnings)
	case initial != nil && *initial:
		return deliver.OpenStreamingList(r.w, r.Request, head.Encoding, head.Warnings)
	default:
		return deliver.OpenHTTP(r.w, head.Encoding, head.Warnings)
	}
}

// next is the watch's Next, with the events as the consumer is to get them, and counted.
func (r *request) next(watch read.Watch, batch *wire.Batch) error {
	r.charge.progress.Add(1)
	if err := watch.Next(r.Context(), batch); err != nil || batch.Len() == 0 {
		return err
	}
	if r.plan.Drop.In(batch.Events()[0].Object.Type().Encoding) {
		batch.Edit(func(event wire.Event) *wire.Object { return event.Object.WithoutManagedFields() })
	}
	r.meter.AddEvents(batch.Len())
	if r.backend != nil {
		r.backend.eventsSent.Add(uint64(batch.Len()))
	}
	return nil
}

// noteStart labels the answer, and puts the watch in its cluster's status.
func (r *request) noteStart(watch read.Watch) read.Head {
	first := watch.Status()
	r.w.Label(first.Source, first.Reason)
	if r.backend == nil {
		return first.Head
	}
	r.backend.names.Resolve(r.consumer, r.read.Prefix, func(string) {})
	r.showWatch(r.read.Selector.Labels, r.read.Selector.Fields, watch.Status)
	return first.Head
}

func (r *request) showWatch(labels, fields string, current func() read.Status) {
	names, consumer, q := r.backend.names, r.consumer, &r.read
	r.open.show(func() status.Consumer {
		now := current()
		return status.Consumer{
			User: names.Known(consumer), UserAgent: usage.Clip(r.UserAgent()), Client: r.RemoteAddr, Since: r.began,
			Resource: q.GroupResource().String(), Prefix: q.Prefix, Namespace: q.Namespace,
			Selector: usage.Clip(strings.Trim(labels+","+fields, ",")),
			Source:   string(now.Source), Reason: string(now.Reason),
			LagEvents: now.LagEvents, LagSeconds: max(now.Lag, r.outermost().unreadFor()).Seconds(),
		}
	})
}

func (r *request) noteEnd(cause error) {
	r.cut = cutBy(cause)
	r.endCause = nameOfEnd(cause, r.w.Stalled() || r.cut == status.IncidentStalled)
	if name := r.backend.name(); r.backend != nil && r.common.isServed(name) { // a cluster that was removed has no series
		r.common.metrics.WatchesEnded.WithLabelValues(name, r.endCause).Inc()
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
