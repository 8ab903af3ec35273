package multicluster

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

// errNoRoom has no Retry-After: a list that is too large would be read ten times over.
var errNoRoom = answer.NewStatus(http.StatusTooManyRequests, "the fleet's answers would take more than a quarter "+
	"of watchproxy's --max-cache-bytes: ask for a namespace, a selector or metadata alone, or "+oneCluster)

// NewRecorder returns one whose body takes the fleet's memory, until free is called.
func (s *Server) NewRecorder(ctx context.Context) (recorder *answer.Recorder, free func()) {
	memory := s.opts.Memory(ctx)
	return recorderOn(ctx, memory), memory.Close
}

func recorderOn(ctx context.Context, memory *fair.Hold) *answer.Recorder {
	return &answer.Recorder{Take: func(bytes int) error { return awaitRoom(ctx, memory, bytes) }}
}

func awaitRoom(ctx context.Context, memory *fair.Hold, bytes int) error {
	err := memory.Await(ctx, int64(bytes))
	if errors.Is(err, budget.ErrTooLarge) {
		return errNoRoom
	}
	return err
}

// isBusy reports whether a member was given up on while the proxy had it wait, which is no fault of the member's.
func isBusy(err error) bool {
	_, is := errors.AsType[*fair.Refusal](err)
	return is
}

// call is what differs between the requests that the members' handlers get.
type call struct {
	values url.Values
	accept string
	// body makes the request a POST of JSON.
	body []byte
}

// read returns a member's whole answer. Any but a 2xx is an *apierrors.StatusError.
func (x *exchange) read(ctx context.Context, m Member, c call) ([]byte, http.Header, error) {
	return x.record(ctx, m, c, recorderOn(ctx, x.fan.memory))
}

func (x *exchange) record(ctx context.Context, m Member, c call, to *answer.Recorder) ([]byte, http.Header, error) {
	r := x.r.ForMember(ctx, c.values, c.accept)
	if c.body != nil {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/json")
		kube.SetBody(r, c.body)
	}
	to.Run(func() { m.Handler.ServeHTTP(to, r) })
	header, body, err := to.Result(ctx)
	return body, header, err
}

// unread is an answer whose handler waits to be told where its body goes. It is cut off if its context ends first.
type unread struct {
	to   chan io.Writer
	done chan error
}

// open is an ask for a member's 2xx, which leaves the body unread.
func (x *exchange) open(ctx context.Context, m Member) (unread, http.Header, error) {
	u, accepted := unread{make(chan io.Writer, 1), make(chan error, 1)}, make(chan http.Header, 1)
	recorder := recorderOn(ctx, x.fan.memory)
	recorder.Accepted = func(header http.Header) io.Writer {
		accepted <- header
		select {
		case w := <-u.to:
			return w
		case <-ctx.Done():
			return nil
		}
	}
	x.fan.tasks.Go(func() {
		var err error
		defer func() { u.done <- err }()
		defer x.fan.contain(m, &err)
		_, _, err = x.record(ctx, m, x.call(), recorder)
	})
	select {
	case header := <-accepted:
		return u, header, nil
	case err := <-u.done:
		return u, nil, err
	}
}

// passOn copies a member's answer as it comes.
func passOn(w *answer.Writer, r reply[unread]) {
	w.Header()["Content-Type"] = r.header["Content-Type"]
	w.Header().Set("Cache-Control", "no-cache, private")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(http.StatusOK)
	deliver.MustBeWhole(w.FlushError())
	r.value.to <- flushing{w}
	deliver.MustBeWhole(<-r.value.done)
}

type flushing struct{ w *answer.Writer }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.w.FlushError()
}
