package proxy

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// errTimedOut ends a watch cleanly, with a final bookmark.
var errTimedOut = errors.New("the watch's timeoutSeconds has passed")

var errNoRoom = apierrors.NewResourceExpired(
	"watchproxy needs the memory that it was holding for this watch (see --max-cache-bytes): list again")

// watchHandler serves the watches that the cache keeps open: shared, dedicated and polled.
// It sends no shared event that the consumer's permit doesn't cover.
type watchHandler struct {
	cache      *cache.Cache
	authorizer *authorizer
	forwarder  *forwarder
	turns      turns
	names      *identity.Names
	// socket has the timers of a WebSocket watch.
	socket deliver.Socket
	// sent counts events, and ended is told why each watch ended.
	sent  *atomic.Uint64
	ended func(cause string)
}

// passage is what a watcher's events pass through on their way to the consumer.
type passage interface {
	// next returns the next events that may be sent.
	next(context.Context) (*wire.Batch, error)
	lag() (events int, age time.Duration)
}

func (h *watchHandler) serve(w *answer.Writer, r *request, open *openWatch) {
	verb := r.reviewedVerb()
	permit := h.authorizer.authorize(w, r, verb)
	if permit == nil {
		return
	}
	watcher, err := h.open(w, r, open, r.forCache())
	if refuseIfBusy(w, err) {
		return
	}
	if err != nil {
		h.fail(w, r, err)
		return
	}
	defer watcher.Close()
	gate := newGate(h.authorizer.core.access, permit, watcher, open.end)
	defer gate.close()
	gate.follow(h.authorizer.core, r, verb)
	h.relay(w, r, open, watcher, gate)
}

// reviewedVerb is the verb that a list or a watch needs the right to.
func (r *request) reviewedVerb() string {
	if r.plan.Handler == classify.PolledWatch {
		return "list" // which is all that the cluster will be asked to do
	}
	return r.plan.Verb
}

func (h *watchHandler) open(
	w *answer.Writer, r *request, open *openWatch, read *cache.Request,
) (*cache.Watcher, error) {
	read.Interrupt = func() {
		open.end(errNoRoom)
		w.Interrupt()
	}
	read.Admit = func(ctx context.Context, work status.Work, size int) (func(), error) {
		return h.turns.await(ctx, r, work, size, nil)
	}
	return h.cache.Watch(r.Context(), read)
}

// relay answers with a watcher's events, until the watch is over.
func (h *watchHandler) relay(w *answer.Writer, r *request, open *openWatch, watcher *cache.Watcher, gate passage) {
	open.show(h.describe(r, watcher, gate))
	w.Label(watcher.Source())
	events, err := h.openEvents(w, r, watcher.Encoding, watcher.Warnings, open.end)
	if err != nil {
		return
	}
	defer events.Close()
	if timeout := r.plan.Options.Timeout; timeout > 0 {
		timer := time.AfterFunc(timeout, func() { open.end(errTimedOut) })
		defer timer.Stop()
	}
	cause := h.send(r, gate, events, r.plan.Drop.In(watcher.Encoding))
	r.endCause = nameOfEnd(cause, w.Stalled())
	h.ended(r.endCause)
	last := watcher.Last(cause)
	if last.Len() > 0 {
		_ = events.Send(last) // the watch is over either way
	}
}

// fail answers a watch that the cache did not open.
func (h *watchHandler) fail(w *answer.Writer, r *request, err error) {
	if miss, ok := errors.AsType[cache.Miss](err); ok {
		h.forwarder.forward(w, r, source.Reason(miss))
	} else if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		w.Label(source.Forward, source.StreamDown)
		w.WriteStatus(refusal.ErrStatus)
	} else {
		h.forwarder.unavailable(w, r, err)
	}
}

// describe returns a function that any goroutine may call for the watch's row in the status.
func (h *watchHandler) describe(r *request, watcher *cache.Watcher, gate passage) func() status.Consumer {
	consumer, t, selector := r.consumer, &r.plan.Target, &r.plan.Options.Selector
	h.names.Resolve(consumer, t.Prefix, func(string) {})
	fixed := status.Consumer{
		UserAgent: usage.Clip(r.UserAgent()), Client: r.RemoteAddr, Since: r.began,
		Selector: usage.Clip(strings.Trim(selector.Labels+","+selector.Fields, ",")),
		Resource: t.GroupResource().String(), Prefix: t.Prefix, Namespace: t.Namespace,
	}
	return func() status.Consumer {
		row := fixed
		row.User = h.names.Known(consumer)
		from, reason := watcher.Source()
		events, lag := gate.lag()
		row.Source, row.Reason, row.LagEvents, row.LagSeconds = string(from), string(reason), events, lag.Seconds()
		return row
	}
}

// openEvents sends the headers, over HTTP or as a WebSocket's handshake.
func (h *watchHandler) openEvents(
	w *answer.Writer, r *request, encoding wire.Encoding, warnings []string, end context.CancelCauseFunc,
) (deliver.Events, error) {
	if initial := r.plan.Options.SendInitialEvents; !r.plan.WebSocket && initial != nil && *initial {
		return deliver.OpenStreamingList(w, r.Request, encoding, warnings)
	}
	if !r.plan.WebSocket {
		return deliver.OpenHTTP(w, encoding, warnings)
	}
	socket := h.socket
	socket.Refuse = func(err error) { w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error())) }
	socket.Gone = func() { end(nil) }
	return socket.Open(w, r.Request, encoding, warnings)
}

// send passes events on until the watch is over, and returns why it is.
func (h *watchHandler) send(r *request, gate passage, events deliver.Events, dropsManagedFields bool) error {
	for ctx := r.Context(); ; {
		batch, err := gate.next(ctx)
		if err != nil {
			return err
		}
		if dropsManagedFields {
			batch.Edit(func(event wire.Event) *wire.Object { return event.Object.WithoutManagedFields() })
		}
		h.sent.Add(uint64(batch.Len()))
		r.meter.AddEvents(batch.Len())
		if err := events.Send(batch); err != nil {
			return err
		}
	}
}

// nameOfEnd is the metric's word for why a watch ended.
func nameOfEnd(cause error, stalled bool) string {
	switch {
	case stalled:
		return "stalled"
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
