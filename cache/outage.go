package cache

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// refusals is an unbroken run of 401, 403 and 404. A server that is starting gives a short one.
type refusals struct{ since time.Time }

// note returns how long the run has lasted, which is zero if err is no refusal.
func (r *refusals) note(err error, now time.Time) time.Duration {
	if !kubeclient.IsRefusal(err) {
		r.since = time.Time{}
		return 0
	}
	if r.since.IsZero() {
		r.since = now
	}
	return now.Sub(r.since)
}

// isAnswer reports whether a failure is the cluster's own word, and not that of the way there.
func isAnswer(err error) bool { return kubeclient.Code(err) != 0 || errors.Is(err, wire.ErrMalformed) }

// outage is a run of failures on a consumer's own credential.
type outage struct {
	watcher  *Watcher
	retry    backoff.Backoff
	began    time.Time
	refusals refusals
}

func (w *Watcher) newOutage() outage {
	return outage{watcher: w, retry: backoff.Backoff{Max: w.cache.tuning.MaxBackoff}}
}

// noteContact stops the clock, but keeps the back-off: a server may give one event to each watch, and then fail it.
func (o *outage) noteContact() { o.began, o.refusals = time.Time{}, refusals{} }

func (o *outage) end() { *o = o.watcher.newOutage() }

// waitOut returns nil once it is time to try again, or the error that ends the consumer's watch.
func (o *outage) waitOut(err error) error {
	w, now := o.watcher, time.Now()
	if o.began.IsZero() {
		o.began = now
	}
	refused := o.refusals.note(err, now)
	tuning := &w.cache.tuning
	attempt := diagnosis.Attempt{Cluster: w.cache.opts.Cluster, Verb: "watch", Resource: w.request.GroupResource(), Namespace: w.request.Namespace}
	switch code := kubeclient.Code(err); {
	case code == http.StatusUnauthorized, refused > tuning.NotFoundTimeout:
		return io.EOF // the consumer comes back, with a fresh token if it has one, and gets the cluster's answer
	case errors.Is(err, wire.ErrMalformed):
		return apierrors.NewInternalError(diagnosis.Of(attempt, err))
	case !kubeclient.IsTransient(err) && !kubeclient.IsRefusal(err):
		return err
	case tuning.MaxStaleness > 0 && now.Sub(o.began) > tuning.MaxStaleness:
		return staleError(now.Sub(o.began), diagnosis.Of(attempt, err))
	case !backoff.Sleep(w.ctx, o.retry.Next(err)):
		return context.Cause(w.ctx)
	default:
		return nil
	}
}
