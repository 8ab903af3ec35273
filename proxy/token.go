package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// tokenCheckInterval is how often an issued token is checked against its expiry and the deny list.
const tokenCheckInterval = time.Second

var errTokenRevoked = errors.New("the token has expired or been revoked")

// endWithToken ends a request when its issued token ends. The cluster sees only the proxy's credential,
// so nothing else would stop a forwarded watch, a followed log or an exec. A write is left to finish:
// one that is cut off might or might not be applied.
//
// A watch that the proxy keeps open also ends when a consumer's own token expires, so that it returns with the next.
func (r *request) endWithToken() {
	if !r.consumer.Issued && r.plan.Handler == classify.Watch {
		r.endAt(r.consumer.Expires())
	}
	if !r.consumer.Issued || r.plan.Handler == classify.Write {
		return
	}
	cause := errTokenRevoked
	if r.plan.Verb == "watch" {
		cause = fmt.Errorf("%w: %w", cause, forward.ErrEnd)
	}
	ctx, consumer, end := r.Context(), r.consumer, r.end
	var check func()
	check = func() {
		if consumer.Revoked() != nil {
			end(cause)
		} else if ctx.Err() == nil {
			time.AfterFunc(tokenCheckInterval, check)
		}
	}
	first := time.AfterFunc(tokenCheckInterval, check)
	r.atClose(func() { first.Stop() })
}

// expiryLeeway is longer than the API server goes on accepting a token that has expired.
const expiryLeeway = 90 * time.Second

func (x *exchange) endAt(expiry time.Time) {
	if time.Now().After(expiry) {
		expiry = expiry.Add(expiryLeeway)
	}
	if wait := time.Until(expiry); wait > 0 {
		x.endAfter(wait, errTokenRevoked)
	}
}
