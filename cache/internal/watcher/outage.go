package watcher

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// outage is a run of failures on a consumer's own credential. It decides when to try again, and when to give up.
type outage struct {
	attempt      diagnosis.Attempt
	maxStaleness time.Duration
	retry        backoff.Backoff
	refusals     grace.Timer
	began        time.Time
}

func newOutage(cluster *stream.Cluster, collection apipath.Collection) outage {
	return outage{
		attempt: diagnosis.Attempt{
			Cluster: cluster.Name, Verb: "watch", Resource: collection.GroupResource(), Namespace: collection.Namespace,
		},
		maxStaleness: cluster.Tuning.MaxStaleness,
		retry:        backoff.Backoff{Max: cluster.Tuning.MaxBackoff},
		refusals:     grace.Timer{Period: cluster.Tuning.NotFoundTimeout},
	}
}

// noteContact stops the clock, but keeps the back-off: a server may give one event to each watch, and then fail it.
func (o *outage) noteContact() {
	o.began = time.Time{}
	o.refusals.Stop()
}

func (o *outage) end() {
	o.noteContact()
	o.retry.Reset()
}

// waitOut returns nil once it is time to try again, or the error that ends the consumer's watch.
func (o *outage) waitOut(ctx context.Context, err error) error {
	if o.began.IsZero() {
		o.began = time.Now()
	}
	o.refusals.Observe(err)
	switch lasted := time.Since(o.began); {
	case kube.Code(err) == http.StatusUnauthorized, o.refusals.Expired():
		return io.EOF // the consumer comes back, with a fresh token if it has one, and gets the cluster's answer
	case errors.Is(err, wire.ErrMalformed):
		return apierrors.NewInternalError(diagnosis.Of(o.attempt, err))
	case !kube.IsTransient(err) && !kube.IsRefusal(err):
		return err
	case o.maxStaleness > 0 && lasted > o.maxStaleness:
		return stream.StaleError(lasted, diagnosis.Of(o.attempt, err))
	}
	backoff.Sleep(ctx, o.retry.Next(err))
	return context.Cause(ctx)
}
