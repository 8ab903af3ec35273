package proxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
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

// shownWatch is a watch under way, for the status.
type shownWatch struct {
	watch          read.Watch
	labels, fields string
}

func (s *shownWatch) describe(x *exchange) status.Consumer {
	now, c := s.watch.Status(), &x.collection
	return status.Consumer{
		User: x.backend.names.Known(x.consumer), UserAgent: usage.Clip(x.in.UserAgent()), Client: x.in.RemoteAddr,
		Since: x.began, Resource: c.GroupResource().String(), Prefix: c.Prefix, Namespace: c.Namespace,
		Selector: usage.Clip(strings.Trim(s.labels+","+s.fields, ",")),
		Source:   string(now.Source), Reason: string(now.Reason),
		LagEvents: now.LagEvents, LagSeconds: max(now.Lag, x.outermost().unreadFor()).Seconds(),
	}
}

// openWatches holds the watches of all clusters. It keeps them within the limits, and ends them for a shutdown.
type openWatches struct {
	limit, limitPerIdentity int

	mu          sync.Mutex
	open        map[*exchange]struct{}
	perIdentity map[string]int
	// drained is nil until draining begins, and is closed when the last watch has gone.
	drained chan struct{}
}

func newOpenWatches(limits settings.Proxy) *openWatches {
	return &openWatches{
		limit: limits.MaxWatches, limitPerIdentity: limits.MaxWatchesPerIdentity,
		open: map[*exchange]struct{}{}, perIdentity: map[string]int{},
	}
}

// track counts a watch as open until its request is closed. Past the limits it refuses that, and reports false.
func (ws *openWatches) track(x *exchange) bool {
	if err := ws.add(x); err != nil {
		x.w.Refuse(source.OverLimit, err)
		return false
	}
	x.charge.isWatch.Store(true)
	if x.backend.tasks.Context().Err() != nil { // endAll has come and gone
		x.end(errDraining)
	}
	x.atClose(func() {
		ws.remove(x)
		if x.endCause == "" { // it was forwarded
			x.endCause = nameOfEnd(cmp.Or(context.Cause(x.ctx), io.EOF), x.w.Stalled())
		}
	})
	return true
}

// endAll ends the watches of a backend whose tasks have been stopped.
func (ws *openWatches) endAll(b *backend) {
	for _, x := range ws.all() {
		if x.backend == b {
			x.end(errDraining)
		}
	}
}

func (ws *openWatches) add(x *exchange) *apierrors.StatusError {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	switch {
	case ws.drained != nil:
		const message = "this watchproxy is shutting down: connect again"
		return answer.RetryAfter(1, answer.NewStatus(http.StatusTooManyRequests, message))
	case ws.perIdentity[x.consumer.Key] >= ws.limitPerIdentity:
		const format = "this credential has %d watches open, which is watchproxy's --max-watches-per-identity"
		return apierrors.NewTooManyRequests(fmt.Sprintf(format, ws.limitPerIdentity), limitRetryAfter)
	case len(ws.open) >= ws.limit:
		const format = "%d watches are open, which is watchproxy's --max-watches"
		return apierrors.NewTooManyRequests(fmt.Sprintf(format, ws.limit), limitRetryAfter)
	}
	ws.open[x] = struct{}{}
	ws.perIdentity[x.consumer.Key]++
	return nil
}

func (ws *openWatches) remove(x *exchange) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.perIdentity[x.consumer.Key]--
	if ws.perIdentity[x.consumer.Key] == 0 {
		delete(ws.perIdentity, x.consumer.Key)
	}
	delete(ws.open, x)
	if len(ws.open) == 0 && ws.drained != nil {
		close(ws.drained)
	}
}

func (ws *openWatches) all() []*exchange {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.Collect(maps.Keys(ws.open))
}

// report returns the watches that are shown in the status, by cluster.
func (ws *openWatches) report() map[string][]status.Consumer {
	consumers := map[string][]status.Consumer{}
	for _, x := range ws.all() {
		if shown := x.shown.Load(); shown != nil {
			consumers[x.backend.Name] = append(consumers[x.backend.Name], shown.describe(x))
		}
	}
	return consumers
}

// drain refuses new watches, ends the open ones one by one within spread, and waits until they are gone.
func (ws *openWatches) drain(ctx context.Context, spread time.Duration) {
	drained := ws.beginDrain()
	open, began := ws.all(), time.Now()
	for i, x := range open {
		spacing := min(drainSpacing, spread/time.Duration(len(open)))
		backoff.Sleep(ctx, time.Until(began.Add(time.Duration(i)*spacing)))
		x.end(errDraining)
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
