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
	for where, provoke := range map[string]func(*Cache, *panicking){
		"in its requests": func(_ *Cache, own *panicking) {
			own.armed.Store(true)
			own.update(func() { own.cuts++ })
		},
		"on its timer": func(c *Cache, _ *panicking) {
			c.streams()[0].confine(func() { panic("a bug") })
			synctest.Wait()
		},
	} {
		t.Run(where, func(t *testing.T) { survivePanic(t, provoke) })
	}
}

func survivePanic(t *testing.T, provoke func(*Cache, *panicking)) {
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

		first := c.streams()[0]
		provoke(c, own)
		m.put("after", "red")
		batch, err := watcher.Next()
		if err != nil || !strings.Contains(string(batch.Bytes()), `"name":"after"`) {
			t.Fatalf("the watcher got %v, %v", batch, err)
		}
		synctest.Wait()
		if panics := testutil.ToFloat64(counters.Panics); panics != 1 || first.ctx.Err() == nil {
			t.Errorf("%v panics were counted, and the stream's end is %v", panics, first.ctx.Err())
		}
	})
}
