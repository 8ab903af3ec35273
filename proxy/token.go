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
func (r *request) endWithToken() {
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
