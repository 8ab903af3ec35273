package cache

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/settings"
)

// lab is one cache with one watcher, in front of the model. It belongs in a synctest bubble.
type lab struct {
	t        *testing.T
	model    *model
	own      *hooked
	cache    *Cache
	counters *metrics.Metrics
	reader   *consumer
	watcher  *Watcher
}

// hooked is a link that calls before, if that is set, ahead of its next request.
type hooked struct {
	*link
	before atomic.Pointer[func() error]
}

func (h *hooked) RoundTrip(r *http.Request) (*http.Response, error) {
	if before := h.before.Swap(nil); before != nil {
		if err := (*before)(); err != nil {
			return nil, err
		}
	}
	return h.link.RoundTrip(r)
}

func startLab(t *testing.T, server string) *lab {
	m := newModel("things")
	l := &lab{t: t, model: m, own: &hooked{link: &link{model: m, allowance: -1}}, counters: metrics.New(nil)}
	l.reader = &consumer{simulation: &simulation{t: t, model: m, direct: &link{model: m, allowance: -1}}}
	l.cache = New(Options{
		Server: server, Own: l.own, Identity: func() string { return "" }, Settings: settings.DefaultCluster(),
		Budget: NewBudget(1<<30, 10), Log: zerolog.Nop(), Metrics: l.counters,
	})
	// The watch ends before a silent stream would be replaced.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	go l.cache.Run(t.Context())
	var err error
	if l.watcher, err = l.cache.Watch(ctx, l.reader.request(url.Values{"watch": {"1"}})); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.watcher.Close)
	synctest.Wait()
	return l
}

// expect requires the watcher's next batch to hold each of the texts.
func (l *lab) expect(texts ...string) {
	l.t.Helper()
	batch, err := l.watcher.Next()
	if err != nil {
		l.t.Fatalf("the watcher got %v, want %s", err, texts)
	}
	defer batch.Reset()
	for _, text := range texts {
		if !strings.Contains(string(batch.Bytes()), text) {
			l.t.Fatalf("the watcher got %s, want %s", batch.Bytes(), texts)
		}
	}
}
