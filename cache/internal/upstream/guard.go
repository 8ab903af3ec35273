package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// errSilent ends a request on which nothing came for too long.
var errSilent = fmt.Errorf("the server sent nothing for too long: %w", context.DeadlineExceeded)

// guard ends a request that has gone silent. Its clock runs until the headers have come,
// and then only during reads: a slow consumer is no silent server.
type guard struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
	body     io.Reader
}

func newGuard(ctx context.Context, patience time.Duration) *guard {
	g := &guard{patience: patience}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	g.timer = time.AfterFunc(patience, func() { g.cancel(errSilent) })
	return g
}

func (g *guard) reader(body io.Reader) io.Reader {
	g.timer.Stop()
	g.body = body
	return g
}

func (g *guard) Read(p []byte) (int, error) {
	g.timer.Reset(g.patience)
	defer g.timer.Stop()
	return g.body.Read(p)
}

// explain replaces what a cancelled request reports with why it was cancelled.
func (g *guard) explain(err error) error {
	if err != nil && errors.Is(context.Cause(g.ctx), errSilent) {
		return errSilent
	}
	return err
}

func (g *guard) close() {
	g.timer.Stop()
	g.cancel(nil)
}
