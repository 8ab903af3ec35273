package proxy

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/proxy/internal/accesslog"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// exchange is the part of a request that lasts until its answer ends: who gets that, and what is charged and
// recorded for it. It is all that an open watch keeps, so nothing in it may refer to the request.
type exchange struct {
	// in is the server's own request.
	in    *http.Request
	w     *answer.Writer
	ctx   context.Context
	end   context.CancelCauseFunc
	began time.Time

	// backend is nil for a request that names no one cluster.
	backend *backend
	common  *common
	// consumer is nil, and collection zero, for a request that is refused before it is identified.
	consumer   *identity.Consumer
	collection apipath.Collection

	// meter is apart from the exchange, since an access decision may keep it, with the consumer, for longer.
	meter *usage.Meter
	// trail is nil unless the request is being logged.
	trail *accesslog.Trail
	// shown is nil until a watch of one cluster is under way. endCause is set when a watch ends.
	shown    atomic.Pointer[shownWatch]
	endCause string
	// cut is set for a watch that ended because its consumer was too slow.
	cut    status.IncidentKind
	charge charge
	// cleanups are run by close, the last first.
	cleanups []func()
}

// exchangeKey is the context key of the exchange that work is done for.
type exchangeKey struct{}

// outermost is the exchange with the consumer: this one, or the one with the fleet that it is a part of.
func (x *exchange) outermost() *exchange { return cmp.Or(x.charge.whole, x) }

func (x *exchange) noteWritten(bytes int) {
	x.charge.progress.Add(1)
	x.meter.AddBytes(bytes)
}

// endAfter ends the exchange for a cause, unless it is closed first.
func (x *exchange) endAfter(wait time.Duration, cause error) {
	timer := time.AfterFunc(wait, func() { x.end(cause) })
	x.atClose(func() { timer.Stop() })
}

func (x *exchange) atClose(cleanup func()) { x.cleanups = append(x.cleanups, cleanup) }

func (x *exchange) close() {
	for _, cleanup := range slices.Backward(x.cleanups) {
		cleanup()
	}
	x.end(nil)
	x.w.Close()
	x.charge.close()
	x.recordEnd()
}
