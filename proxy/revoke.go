package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// revocationInterval is how often an issued token is checked against its expiry and the deny list.
const revocationInterval = time.Second

var errTokenOver = errors.New("the issued token has expired or been revoked")

// endWithToken ends the request when its issued token ends. The cluster sees only the
// proxy's credential, so nothing else would stop a forwarded watch, a followed log or an exec.
func (x *exchange) endWithToken() (stop func()) {
	ctx, end := context.WithCancelCause(x.request.Context())
	x.request = x.request.WithContext(ctx)
	cause := errTokenOver
	if x.plan.Verb == "watch" {
		cause = fmt.Errorf("%w: %w", cause, forward.ErrEnd)
	}
	var check func()
	check = func() {
		if x.consumer.Revoked() != nil {
			end(cause)
		} else if ctx.Err() == nil {
			time.AfterFunc(revocationInterval, check)
		}
	}
	first := time.AfterFunc(revocationInterval, check)
	return func() {
		first.Stop()
		end(nil)
	}
}
