package cluster

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// failoverTransport sends each request to the endpoint in use. When that endpoint is left:
//
//   - a read that has no answer yet goes to the next one;
//   - a watch ends with kube.ErrMoved, since it may have gone deaf;
//   - any other answer that has begun goes on, and so does an upgraded connection;
//   - a write is left to finish. It goes to the next endpoint only if it never got a connection.
type failoverTransport struct {
	chooser *chooser
	// way picks one of an endpoint's two transports.
	way func(*candidate) http.RoundTripper
}

func (t *failoverTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	send := t.sendOnce
	if isRead(req) {
		send = t.read
	}
	for tries := len(t.chooser.candidates); ; tries-- {
		chosen, err := t.chooser.choose(req.Context())
		if err != nil {
			return refuse(req, err)
		}
		resp, repeatable, err := send(chosen, req)
		if err == nil {
			if resp.StatusCode >= http.StatusInternalServerError {
				chosen.suspect.Store(true)
			}
			return resp, nil
		}
		_, isOurs := errors.AsType[*diagnosis.Problem](err)
		if isOurs || errors.Is(context.Cause(req.Context()), context.Canceled) {
			return nil, err
		}
		if !repeatable || tries == 0 {
			chosen.suspect.Store(true)
			chosen.checkSoon()
			return nil, err
		}
		moved := t.chooser.reconsider(req.Context(), chosen)
		again := *req
		if !moved || !rewind(&again) {
			return nil, err
		}
		req = &again
	}
}

// legacyWatch matches the paths that are watches with no parameter.
var legacyWatch = regexp.MustCompile(`/(api|apis/[^/]+)/v[^/]+/watch/`)

// isRead is false for an upgrade, which may be an exec.
func isRead(req *http.Request) bool {
	return req.Method == http.MethodGet && len(req.Header["Upgrade"]) == 0
}

func isWatch(req *http.Request) bool {
	query := req.URL.Query()
	watch := strings.ToLower(query.Get("watch"))
	return query.Has("watch") && watch != "false" && watch != "0" || legacyWatch.MatchString(req.URL.Path)
}

// sendOnce calls a request repeatable only if no byte of it can have left.
func (t *failoverTransport) sendOnce(to *choice, req *http.Request) (_ *http.Response, repeatable bool, _ error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	resp, err := t.way(to.candidate).RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	return resp, !connected.Load(), err
}

func (t *failoverTransport) read(to *choice, req *http.Request) (_ *http.Response, repeatable bool, _ error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	body := &movableBody{ctx: ctx, cancel: cancel}
	body.unbind = context.AfterFunc(to.left, func() { cancel(kube.ErrMoved) })
	resp, err := t.way(to.candidate).RoundTrip(req.WithContext(ctx))
	if err == nil && !isWatch(req) && !body.unbind() {
		_ = resp.Body.Close() // it is being cancelled
		err = kube.ErrMoved
	}
	if err != nil {
		defer body.release()
		return nil, true, body.explain(err)
	}
	body.ReadCloser, resp.Body = resp.Body, body
	return resp, true, nil
}

// movableBody is the answer to a read. It owns the request's context.
type movableBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	unbind func() bool
}

func (b *movableBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	return n, b.explain(err)
}

func (b *movableBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

func (b *movableBody) explain(err error) error {
	if err != nil && errors.Is(context.Cause(b.ctx), kube.ErrMoved) {
		return kube.ErrMoved
	}
	return err
}

func (b *movableBody) release() {
	b.unbind()
	b.cancel(nil)
}
