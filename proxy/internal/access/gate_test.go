package access

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// oneEvent is a watch that always has a new event. It stays shared if it is in its initial events.
type oneEvent struct {
	read.Watch
	initial  bool
	unshared atomic.Bool
}

func (f *oneEvent) Next(_ context.Context, batch *wire.Batch) error {
	batch.Reset()
	batch.AddError(wire.JSON, metav1.Status{})
	batch.Arrived, batch.Shared = time.Now(), f.initial || !f.unshared.Load()
	return nil
}

func (*oneEvent) Status() read.Status     { return read.Status{} }
func (*oneEvent) Close()                  {}
func (f *oneEvent) Unshare(source.Reason) { f.unshared.Store(true) }
func (f *oneEvent) Share()                { f.unshared.Store(false) }

// withLapsedGate has the gate of a consumer that was allowed once, and has had only 429 since.
func withLapsedGate(t *testing.T, events read.Watch, test func(*testing.T, read.Watch)) {
	withRig(t, func(t *testing.T, r *rig) {
		var asked atomic.Int64
		identifier := identity.Identifier{NoCredential: roundTripFunc(func(*http.Request) (*http.Response, error) {
			if asked.Add(1) > 1 {
				return kubetest.Response(http.StatusTooManyRequests, ""), nil
			}
			return kubetest.Response(http.StatusOK, `{"status":{"allowed":true}}`), nil
		})}
		consumer, _ := identifier.Identify(&http.Request{Header: http.Header{"Authorization": {"Bearer a"}}})
		permit, _ := r.checker.Check(t.Context(), Question{Consumer: consumer, Verb: "watch"})
		g := r.checker.Gate(events, readtest.Caller{Ended: func(err error) { t.Error(err) }}, permit)
		defer g.Close()
		time.Sleep(2 * time.Minute)
		test(t, g)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestHeldEventsCountAsLagAndThenComeOnTheConsumersCredential(t *testing.T) {
	withLapsedGate(t, &oneEvent{}, func(t *testing.T, g read.Watch) {
		time.AfterFunc(2*time.Second, func() {
			if s := g.Status(); s.LagEvents != 1 || s.Lag != 2*time.Second {
				t.Errorf("while it is held, the status is %+v", s)
			}
		})
		var batch wire.Batch
		if err := g.Next(t.Context(), &batch); err != nil || batch.Shared || g.Status().LagEvents != 0 {
			t.Errorf("got %+v and %v, with the status %+v", batch, err, g.Status())
		}
	})
}

func TestEventsThatAConsumerDoesNotTakeCountAsLag(t *testing.T) {
	dedicated := &oneEvent{}
	dedicated.Unshare(source.AccessUnknown)
	withLapsedGate(t, dedicated, func(t *testing.T, g read.Watch) {
		for _, step := range []struct {
			blocked, age time.Duration
			events       int
		}{{time.Minute, time.Minute, 1}, {slowSend / 2, 0, 0}} {
			if err := g.Next(t.Context(), new(wire.Batch)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(step.blocked)
			if s := g.Status(); s.LagEvents != step.events || s.Lag != step.age {
				t.Errorf("after %v the status is %+v", step.blocked, s)
			}
		}
	})
}

func TestAWatchThatIsHeldInItsInitialEventsIsTold(t *testing.T) {
	withLapsedGate(t, &oneEvent{initial: true}, func(t *testing.T, g read.Watch) {
		if err := g.Next(t.Context(), new(wire.Batch)); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("got %v", err)
		}
	})
}
