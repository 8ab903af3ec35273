package stream

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/source"
)

// hanging holds each request that has a selector until it is cancelled.
type hanging struct {
	next      http.RoundTripper
	open, all atomic.Int64
}

func (h *hanging) RoundTrip(r *http.Request) (*http.Response, error) {
	if !r.URL.Query().Has("labelSelector") {
		return h.next.RoundTrip(r)
	}
	h.all.Add(1)
	h.open.Add(1)
	defer h.open.Add(-1)
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestFetchesAreLimitedAndEndWithTheirConsumers(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		upstream := &hanging{next: l.link}
		l.setup.Client.Transport, l.setup.Slots = upstream, NewListSlots(4)
		l.start()
		ctx, leave := context.WithCancel(t.Context())
		var consumers sync.WaitGroup
		for i := range 100 {
			options := kubetest.Options(t, fmt.Sprint("labelSelector=n=", i))
			consumers.Go(func() { _, _ = l.Fetch(ctx, Read{Options: &options}) })
		}
		pass(3 * slotStallTimeout)
		kubetest.Equal(t, "lists at once", upstream.open.Load(), 3)
		leave()
		consumers.Wait()
		pass(time.Second)
		kubetest.Equal(t, "lists after all have left", upstream.open.Load(), 0)
		if all := upstream.all.Load(); all > 20 {
			t.Errorf("%d lists were sent", all)
		}
	})
}

func TestASizeThatDidNotFitIsRememberedBeyondItsStream(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.setup.Budget = budget.New(10, 10).NewAccount()
		for range 3 {
			l.start()
			kubetest.Equal(t, "the reason", l.View().Unshared, source.CacheFull)
			l.Stop()
			<-l.ending
		}
		l.expectLists(1)
	})
}
