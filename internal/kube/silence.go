package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrSilent ends a request on which nothing came for the client's SilenceTimeout.
var ErrSilent = fmt.Errorf("the server sent nothing for too long: %w", context.DeadlineExceeded)

// silenceGuard cancels a request that has gone silent, and is the body of its response. Its clock runs
// until the headers have come, and then only during reads: a slow reader is not a silent server.
type silenceGuard struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
	body    io.ReadCloser
}

func newSilenceGuard(ctx context.Context, timeout time.Duration) *silenceGuard {
	g := &silenceGuard{timeout: timeout}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	g.timer = time.AfterFunc(timeout, func() { g.cancel(ErrSilent) })
	return g
}

func (g *silenceGuard) wrap(body io.ReadCloser) io.ReadCloser {
	g.timer.Stop()
	g.body = body
	return g
}

func (g *silenceGuard) Read(p []byte) (int, error) {
	g.timer.Reset(g.timeout)
	n, err := g.body.Read(p)
	g.timer.Stop()
	return n, g.explain(err)
}

func (g *silenceGuard) Close() error {
	g.release()
	return g.body.Close()
}

// explain replaces what a cancelled request reports with why it was cancelled.
func (g *silenceGuard) explain(err error) error {
	if err != nil && errors.Is(context.Cause(g.ctx), ErrSilent) {
		return ErrSilent
	}
	return err
}

func (g *silenceGuard) release() {
	g.timer.Stop()
	g.cancel(nil)
}
