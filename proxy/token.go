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

var errTokenRevoked = errors.New("the issued token has expired or been revoked")

// endWithToken ends a request when its issued token ends. The cluster sees only the proxy's credential,
// so nothing else would stop a forwarded watch, a followed log or an exec. A write is left to finish:
// one that is cut off might or might not be applied.
func endWithToken(r *request) (stop func()) {
	if !r.consumer.Issued || r.plan.Handler == classify.Write {
		return func() {}
	}
	cause := errTokenRevoked
	if r.plan.Verb == "watch" {
		cause = fmt.Errorf("%w: %w", cause, forward.ErrEnd)
	}
	end := r.cancelable()
	ctx, consumer := r.Context(), r.consumer
	var check func()
	check = func() {
		if consumer.Revoked() != nil {
			end(cause)
		} else if ctx.Err() == nil {
			time.AfterFunc(tokenCheckInterval, check)
		}
	}
	first := time.AfterFunc(tokenCheckInterval, check)
	return func() {
		first.Stop()
		end(nil)
	}
}
