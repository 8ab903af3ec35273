package proxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// errDraining ends a watch cleanly, with a final bookmark.
var errDraining = fmt.Errorf("this watchproxy is shutting down, or has removed the cluster: %w", forward.ErrEnd)

const (
	// limitRetryAfter is the seconds that a consumer past a limit is asked to wait.
	limitRetryAfter = 5
	// drainSpacing is all that it takes between two watches for their consumers not to come back as a herd.
	drainSpacing = 20 * time.Millisecond
)

// openWatch is a consumer's watch, however it is served.
type openWatch struct {
	cluster  string
	identity string
	end      context.CancelCauseFunc
	// describe is nil until the watch is under way.
	describe atomic.Pointer[func() status.Consumer]
}

// show puts the watch in the status.
func (o *openWatch) show(describe func() status.Consumer) { o.describe.Store(&describe) }

func (o *openWatch) isShown() bool { return o.describe.Load() != nil }

// openWatches holds the watches of all clusters. It keeps them within the limits, and ends them for a shutdown.
type openWatches struct {
	limit, limitPerIdentity int

	mu          sync.Mutex
	open        map[*openWatch]struct{}
	perIdentity map[string]int
	// drained is nil until draining begins, and is closed when the last watch has gone.
	drained chan struct{}
}

func newOpenWatches(limits settings.Proxy) *openWatches {
	return &openWatches{
		limit: limits.MaxWatches, limitPerIdentity: limits.MaxWatchesPerIdentity,
		open: map[*openWatch]struct{}{}, perIdentity: map[string]int{},
	}
}

// track counts a watch as open until its request is closed, and ends it cleanly when its cluster goes.
// Past the limits it refuses the request, and reports false.
func (ws *openWatches) track(r *request) bool {
	r.open = &openWatch{cluster: r.backend.Name, identity: r.consumer.Key, end: r.end}
	if err := ws.add(r.open); err != nil {
		r.w.Refuse(source.OverLimit, err)
		return false
	}
	r.charge.isWatch.Store(true)
	stop := context.AfterFunc(r.backend.tasks.Context(), func() { r.end(errDraining) })
	r.atClose(func() {
		stop()
		ws.remove(r.open)
		if r.endCause == "" { // it was forwarded
			r.endCause = nameOfEnd(cmp.Or(context.Cause(r.Context()), io.EOF), r.w.Stalled())
		}
	})
	return true
}

func (ws *openWatches) add(o *openWatch) *apierrors.StatusError {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	switch {
	case ws.drained != nil:
		const message = "this watchproxy is shutting down: connect again"
		return answer.RetryAfter(1, answer.NewStatus(http.StatusTooManyRequests, message))
	case ws.perIdentity[o.identity] >= ws.limitPerIdentity:
		const format = "this credential has %d watches open, which is watchproxy's --max-watches-per-identity"
		return apierrors.NewTooManyRequests(fmt.Sprintf(format, ws.limitPerIdentity), limitRetryAfter)
	case len(ws.open) >= ws.limit:
		const format = "%d watches are open, which is watchproxy's --max-watches"
		return apierrors.NewTooManyRequests(fmt.Sprintf(format, ws.limit), limitRetryAfter)
	}
	ws.open[o] = struct{}{}
	ws.perIdentity[o.identity]++
	return nil
}

func (ws *openWatches) remove(o *openWatch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.perIdentity[o.identity]--
	if ws.perIdentity[o.identity] == 0 {
		delete(ws.perIdentity, o.identity)
	}
	delete(ws.open, o)
	if len(ws.open) == 0 && ws.drained != nil {
		close(ws.drained)
	}
}

func (ws *openWatches) all() []*openWatch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.Collect(maps.Keys(ws.open))
}

// report returns the watches that are shown in the status, by cluster.
func (ws *openWatches) report() map[string][]status.Consumer {
	consumers := map[string][]status.Consumer{}
	for _, o := range ws.all() {
		if describe := o.describe.Load(); describe != nil {
			consumers[o.cluster] = append(consumers[o.cluster], (*describe)())
		}
	}
	return consumers
}

// drain refuses new watches, ends the open ones one by one within spread, and waits until they are gone.
func (ws *openWatches) drain(ctx context.Context, spread time.Duration) {
	drained := ws.beginDrain()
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

func (ws *openWatches) beginDrain() (drained <-chan struct{}) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.drained == nil {
		ws.drained = make(chan struct{})
		if len(ws.open) == 0 {
			close(ws.drained)
		}
	}
	return ws.drained
}
