package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

func (x *exchange) cacheRequest() *cache.Request {
	r := &cache.Request{
		Collection: x.plan.Target.Collection, Options: x.plan.Options,
		Accept: x.request.Header.Get("Accept"), Preference: x.plan.Preference,
		Consumer: x.consumer, ConsumerKey: x.consumer.Key, Connection: x.request.RemoteAddr,
	}
	if r.Accept == "" {
		r.Accept = r.Preference.Accept()
	}
	if x.plan.Source != source.Cache {
		r.Unshared = x.plan.Reason
	}
	return r
}

// authorize returns a permit. Without one it forwards the request, for the cluster to answer for itself.
func (x *exchange) authorize() *access.Permit {
	question := access.Question{Consumer: x.consumer, Verb: x.plan.Verb, Collection: x.plan.Target.Collection, Selector: x.plan.Options.Selector}
	if x.plan.Reason == source.Polled {
		question.Verb = "list"
	}
	permit, verdict := x.backend.access.Check(x.request.Context(), question)
	switch verdict {
	case access.Allowed:
	case access.Unknown:
		x.forward(source.AccessUnknown)
	default:
		x.forward(source.NotAllowed)
	}
	return permit
}

func (x *exchange) list() {
	permit := x.authorize()
	if permit == nil {
		return
	}
	page, err := x.backend.cache.List(x.request.Context(), x.cacheRequest())
	if err != nil {
		miss, _ := errors.AsType[cache.Miss](err)
		x.forward(source.Reason(miss))
		return
	}
	if !permit.Covers(page.Arrived) {
		// The decision lapsed while we waited, or had done so in an outage.
		if permit = x.authorize(); permit == nil {
			return
		}
		if !permit.Covers(page.Arrived) {
			x.forward(source.AccessUnknown)
			return
		}
	}
	x.answerAs(source.Cache, page.Reason)
	if deliver.List(x, x.request, &page.List, page.Warnings) != nil {
		panic(http.ErrAbortHandler) // a cut list must not look whole
	}
}

func (x *exchange) watch() {
	ctx, end := context.WithCancelCause(x.request.Context())
	defer end(nil)
	x.request = x.request.WithContext(ctx)
	defer context.AfterFunc(x.backend.ctx, func() { end(errDraining) })()
	open := &openWatch{exchange: x, end: end}
	if refusal := x.proxy.watches.add(open); refusal != nil {
		x.refuse(source.OverLimit, refusal)
		return
	}
	defer x.proxy.watches.remove(open)

	if x.plan.Source == source.Forward {
		x.forward(x.plan.Reason)
		return
	}
	permit := x.authorize()
	if permit == nil {
		return
	}
	watcher := x.openWatcher()
	if watcher == nil {
		return
	}
	defer watcher.Close()
	defer permit.Hold(end)()
	open.show(watcher, x.user())

	events, err := x.openEvents(watcher, end)
	if err != nil {
		return
	}
	defer events.Close()
	if timeout := x.plan.Options.Timeout; timeout > 0 {
		defer time.AfterFunc(timeout, func() { end(errTimeUp) }).Stop()
	}
	cause := x.stream(ctx, watcher, permit, events)
	if x.proxy.fleet.Load().byName[x.backend.Name] != nil { // a cluster that was removed has no series
		x.proxy.opts.Metrics.WatchesEnded.WithLabelValues(x.backend.Name, x.nameOfEnd(cause)).Inc()
	}
	if last := watcher.Last(cause); last.Len() > 0 {
		_ = events.Send(last) // the watch is over either way
	}
}

// openWatcher returns nil if it has answered the request some other way.
func (x *exchange) openWatcher() *cache.Watcher {
	watcher, err := x.backend.cache.Watch(x.request.Context(), x.cacheRequest())
	if miss, ok := errors.AsType[cache.Miss](err); ok {
		x.forward(source.Reason(miss))
	} else if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		x.answerAs(source.Forward, source.StreamDown)
		x.writeStatus(status.ErrStatus)
	} else if err != nil {
		x.unavailable(err)
	}
	return watcher
}

func (x *exchange) openEvents(watcher *cache.Watcher, end context.CancelCauseFunc) (deliver.Events, error) {
	x.answerAs(watcher.Source())
	if !x.plan.WebSocket {
		return deliver.OpenHTTP(x, watcher.Encoding, watcher.Warnings)
	}
	socket := deliver.Socket{
		PingInterval: x.proxy.opts.Settings.WebSocketPingInterval,
		StallTimeout: x.proxy.opts.Settings.StalledConsumerTimeout,
		Refuse:       func(err error) { x.refuse(source.BadRequest, apierrors.NewBadRequest(err.Error())) },
		Gone:         func() { end(nil) },
	}
	return socket.Open(x, x.request, watcher.Encoding, watcher.Warnings)
}

// stream sends events until the watch is over, and returns why it is.
func (x *exchange) stream(ctx context.Context, watcher *cache.Watcher, permit *access.Permit, events deliver.Events) error {
	for {
		batch, err := watcher.Next()
		if err == nil {
			err = permit.Await(ctx, batch.Arrived)
		}
		if err == nil {
			x.backend.eventsSent.Add(uint64(batch.Len()))
			err = events.Send(batch)
		}
		if err != nil {
			return err
		}
	}
}

// nameOfEnd is the metric's word for why a watch ended.
func (x *exchange) nameOfEnd(cause error) string {
	switch {
	case x.stall.hasStalled():
		return "stalled"
	case errors.Is(cause, errTimeUp):
		return "timeout"
	case errors.Is(cause, errDraining):
		return "drain"
	case errors.Is(cause, io.EOF):
		return "upstream"
	case apierrors.IsResourceExpired(cause), apierrors.IsGone(cause):
		return "expired"
	case apierrors.IsForbidden(cause), errors.Is(cause, errTokenOver):
		return "revoked"
	case apierrors.IsServiceUnavailable(cause):
		return "stale"
	case apierrors.ReasonForError(cause) != "":
		return "error"
	default:
		return "consumer"
	}
}
