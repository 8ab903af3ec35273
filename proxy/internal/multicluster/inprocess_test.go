package multicluster

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

var errCutOff = errors.New("its answer was cut off")

// inProcess is a transport that calls a handler, on a goroutine of the group. Nothing is buffered,
// so the handler writes at its reader's pace, as it does for any consumer.
type inProcess struct {
	handler http.Handler
	tasks   *sync.WaitGroup
}

func (t inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	body, pipe := io.Pipe()
	w := &pipeWriter{pipe: pipe, header: http.Header{}, cancel: cancel, started: make(chan *http.Response, 1)}
	context.AfterFunc(ctx, func() { _ = pipe.CloseWithError(context.Cause(ctx)) })
	t.tasks.Go(func() {
		defer func() {
			if recover() != nil {
				cancel(errCutOff)
			}
		}()
		t.handler.ServeHTTP(w, r.WithContext(ctx))
		if ctx.Err() == nil { // or else the handler may have stopped short
			w.WriteHeader(http.StatusOK)
			_ = pipe.Close()
		}
	})
	select {
	case response := <-w.started:
		response.Body = pipeBody{body, cancel}
		return response, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// pipeBody ends its request when it is closed.
type pipeBody struct {
	io.Reader
	cancel context.CancelCauseFunc
}

func (b pipeBody) Close() error {
	b.cancel(nil)
	return nil
}

// pipeWriter is the http.ResponseWriter of an in-process request.
type pipeWriter struct {
	pipe    *io.PipeWriter
	header  http.Header
	cancel  context.CancelCauseFunc
	started chan *http.Response
	once    sync.Once
}

func (w *pipeWriter) Header() http.Header { return w.header }

func (w *pipeWriter) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.once.Do(func() { w.started <- &http.Response{StatusCode: code, Header: w.header.Clone()} })
	}
}

func (w *pipeWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.pipe.Write(p)
}

func (w *pipeWriter) Flush() { w.WriteHeader(http.StatusOK) }

// SetWriteDeadline is how a handler gives up on a reader. None of ours ever puts a deadline off.
func (w *pipeWriter) SetWriteDeadline(deadline time.Time) error {
	if !deadline.IsZero() {
		time.AfterFunc(time.Until(deadline), func() { w.cancel(os.ErrDeadlineExceeded) })
	}
	return nil
}
