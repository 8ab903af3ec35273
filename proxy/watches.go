package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/settings"
)

// The causes for which the proxy ends a watch cleanly, with a last bookmark.
var (
	errTimeUp   = errors.New("the watch's timeoutSeconds has passed")
	errDraining = fmt.Errorf("this watchproxy is shutting down, or has reloaded the cluster: %w", forward.ErrEnd)
)

const (
	// limitRetryAfter is the seconds that a consumer past a limit is asked to wait.
	limitRetryAfter = 5
	// drainSpacing is all that it takes between two watches for their consumers not to come back as a herd.
	drainSpacing = 20 * time.Millisecond
)

// openWatch is a consumer's watch, however it is served.
type openWatch struct {
	exchange *exchange
	end      context.CancelCauseFunc
	// shown is nil until the watch is under way, and for one that is forwarded.
	shown atomic.Pointer[shownWatch]
}

type shownWatch struct {
	watcher *cache.Watcher
	user    string
}

func (o *openWatch) show(watcher *cache.Watcher, user string) {
	o.shown.Store(&shownWatch{watcher, user})
}

// watches are the open watches of all clusters.
type watches struct {
	limit, limitPerIdentity int

	mu          sync.Mutex
	open        map[*openWatch]struct{}
	perIdentity map[string]int
	// drained is nil until draining begins, and is closed when the last watch has gone.
	drained chan struct{}
}

func newWatches(limits settings.Proxy) *watches {
	return &watches{
		limit: limits.MaxWatches, limitPerIdentity: limits.MaxWatchesPerIdentity,
		open: map[*openWatch]struct{}{}, perIdentity: map[string]int{},
	}
}

func (ws *watches) add(o *openWatch) *apierrors.StatusError {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	identity := o.exchange.consumer.Key
	switch {
	case ws.drained != nil:
		return retryAfter(1, newStatus(http.StatusTooManyRequests, "this watchproxy is shutting down: connect again"))
	case ws.perIdentity[identity] >= ws.limitPerIdentity:
		return apierrors.NewTooManyRequests(fmt.Sprintf("this credential has %d watches open, which is watchproxy's --max-watches-per-identity", ws.limitPerIdentity), limitRetryAfter)
	case len(ws.open) >= ws.limit:
		return apierrors.NewTooManyRequests(fmt.Sprintf("%d watches are open, which is watchproxy's --max-watches", ws.limit), limitRetryAfter)
	}
	ws.open[o] = struct{}{}
	ws.perIdentity[identity]++
	return nil
}

func (ws *watches) remove(o *openWatch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	identity := o.exchange.consumer.Key
	if ws.perIdentity[identity]--; ws.perIdentity[identity] == 0 {
		delete(ws.perIdentity, identity)
	}
	if delete(ws.open, o); len(ws.open) == 0 && ws.drained != nil {
		close(ws.drained)
	}
}

func (ws *watches) all() []*openWatch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.Collect(maps.Keys(ws.open))
}

func (ws *watches) drain(ctx context.Context, spread time.Duration) {
	ws.mu.Lock()
	if ws.drained == nil {
		if ws.drained = make(chan struct{}); len(ws.open) == 0 {
			close(ws.drained)
		}
	}
	drained := ws.drained
	ws.mu.Unlock()

	open, began := ws.all(), time.Now()
	for i, o := range open {
		spacing := min(drainSpacing, spread/time.Duration(len(open)))
		backoff.Sleep(ctx, time.Until(began.Add(time.Duration(i)*spacing)))
		o.end(errDraining)
	}
	select {
	case <-drained:
	case <-ctx.Done():
	}
}
