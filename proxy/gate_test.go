package proxy

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// oneEvent is a feed that always has a new event. It stays shared if it is in its initial events.
type oneEvent struct {
	initial  bool
	unshared atomic.Bool
}

func (f *oneEvent) Next() (*wire.Batch, error) {
	batch := &wire.Batch{}
	batch.AddError(wire.JSON, metav1.Status{})
	batch.Arrived, batch.Shared = time.Now(), f.initial || !f.unshared.Load()
	return batch, nil
}

func (*oneEvent) Lag() (int, time.Duration) { return 0, 0 }
func (f *oneEvent) Unshare(source.Reason)   { f.unshared.Store(true) }
func (f *oneEvent) Share()                  { f.unshared.Store(false) }

// lapsedGate returns a gate whose consumer was allowed once, and has had only 429 since.
func lapsedGate(t *testing.T, events feed) *gate {
	reviews := metrics.New().AccessReviews.MustCurryWith(map[string]string{"cluster": "test"})
	checker := access.NewChecker(access.Options{Settings: new(settings.DefaultCluster()), Reviews: reviews, Premises: plainServer{}})
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	go checker.Run(ctx)

	var asked atomic.Int64
	identifier := identity.Identifier{NoCredential: roundTripFunc(func(*http.Request) (*http.Response, error) {
		if asked.Add(1) > 1 {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody}, nil
		}
		return ok(strings.NewReader(`{"status":{"allowed":true}}`))
	})}
	consumer, _ := identifier.Identify(&http.Request{Header: http.Header{"Authorization": {"Bearer a"}}})
	permit, _ := checker.Check(ctx, access.Question{Consumer: consumer, Verb: "watch"})
	g := newGate(checker, permit, events, func(err error) { t.Error(err) })
	t.Cleanup(g.close)
	time.Sleep(2 * time.Minute)
	return g
}

func TestHeldEventsCountAsLagAndThenComeOnTheConsumersCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := lapsedGate(t, &oneEvent{})
		time.AfterFunc(2*time.Second, func() {
			if events, age := g.lag(); events != 1 || age != 2*time.Second {
				t.Errorf("while it is held, the lag is %d events and %v", events, age)
			}
		})
		batch, err := g.next(t.Context())
		if events, _ := g.lag(); err != nil || batch.Shared || events != 0 {
			t.Errorf("got %+v and %v, with a lag of %d", batch, err, events)
		}
	})
}

func TestEventsThatAConsumerDoesNotTakeCountAsLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dedicated := &oneEvent{}
		dedicated.Unshare(source.AccessUnknown)
		g := lapsedGate(t, dedicated)
		for _, step := range []struct {
			blocked, age time.Duration
			events       int
		}{{time.Minute, time.Minute, 1}, {slowSend / 2, 0, 0}} {
			if _, err := g.next(t.Context()); err != nil {
				t.Fatal(err)
			}
			time.Sleep(step.blocked)
			if events, age := g.lag(); events != step.events || age != step.age {
				t.Errorf("after %v the lag is %d events and %v", step.blocked, events, age)
			}
		}
	})
}

func TestAWatchThatIsHeldInItsInitialEventsIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batch, err := lapsedGate(t, &oneEvent{initial: true}).next(t.Context())
		if !apierrors.IsServiceUnavailable(err) {
			t.Errorf("got %+v and %v", batch, err)
		}
	})
}

// plainServer has every premise.
type plainServer struct{}

func (plainServer) Check(context.Context, status.PremiseName) (bool, error) { return true, nil }
func (plainServer) Holds(status.PremiseName) bool                           { return true }
