package cache

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/settings"
)

// panicking is a link whose next request panics, once it is armed.
type panicking struct {
	*link
	armed atomic.Bool
}

func (p *panicking) RoundTrip(r *http.Request) (*http.Response, error) {
	if p.armed.Swap(false) {
		panic("a bug")
	}
	return p.link.RoundTrip(r)
}

func TestAPanicEndsOnlyItsStreamAndTheWatcherGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, counters := newModel("things"), metrics.New(nil)
		own := &panicking{link: &link{model: m, allowance: -1}}
		c := New(Options{
			Own: own, Identity: func() string { return "" }, Settings: settings.DefaultCluster(),
			Budget: NewBudget(1<<30, 10), Log: zerolog.Nop(), Metrics: counters,
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go c.Run(ctx)
		reader := &consumer{simulation: &simulation{t: t, model: m, direct: &link{model: m, allowance: -1}}}
		watcher, err := c.Watch(ctx, reader.request(url.Values{"watch": {"1"}}))
		if err != nil {
			t.Fatal(err)
		}
		defer watcher.Close()
		synctest.Wait()

		own.armed.Store(true)
		m.update(func() { own.cuts++ })
		m.put("after", "red")
		batch, err := watcher.Next()
		if err != nil || !strings.Contains(string(batch.Bytes()), `"name":"after"`) {
			t.Fatalf("the watcher got %v, %v", batch, err)
		}
		if panics := testutil.ToFloat64(counters.Panics); panics != 1 {
			t.Errorf("%v panics were counted", panics)
		}
	})
}
