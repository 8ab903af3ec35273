package answer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

var errCutOff = errors.New("its answer was cut off")

// Recorder is the http.ResponseWriter of a request that the proxy makes to itself. One goroutine uses it.
type Recorder struct {
	// Take, which may be nil, is asked for room before each write. Its error fails the request.
	Take func(bytes int) error
	// Accepted, if set, is called for a 2xx, and may wait. The body goes to the writer that it returns, and is not
	// recorded. Nil cuts the answer off.
	Accepted func(http.Header) io.Writer

	header   http.Header
	response *http.Response
	// body is in pieces, so that it takes no more than Take was asked for, and is freed as it is read.
	body net.Buffers
	// to takes the place of body once Accepted has returned it.
	to  io.Writer
	err error
}

// Header implements http.ResponseWriter.
func (r *Recorder) Header() http.Header {
	if r.header == nil {
		r.header = http.Header{}
	}
	return r.header
}

// WriteHeader implements http.ResponseWriter.
func (r *Recorder) WriteHeader(code int) {
	if r.response != nil || code < http.StatusOK {
		return
	}
	r.response = &http.Response{StatusCode: code, Header: r.Header().Clone(), Body: io.NopCloser(&r.body)}
	if r.Accepted != nil && code < http.StatusMultipleChoices {
		if r.to = r.Accepted(r.response.Header); r.to == nil {
			r.err = errCutOff
		}
	}
}

func (r *Recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.to != nil {
		return r.to.Write(p)
	}
	if r.err == nil && r.Take != nil {
		r.err = r.Take(len(p))
	}
	if r.err != nil {
		return 0, r.err
	}
	r.body = append(r.body, bytes.Clone(p))
	return len(p), nil
}

// Flush implements http.Flusher.
func (r *Recorder) Flush() { r.WriteHeader(http.StatusOK) }

// Run calls a handler, which may cut its answer off as net/http lets it. Any other panic goes on.
func (r *Recorder) Run(handle func()) {
	defer func() {
		cause := recover()
		if err, _ := cause.(error); errors.Is(err, http.ErrAbortHandler) {
			r.err = cmp.Or(r.err, errCutOff)
		} else if cause != nil {
			panic(cause)
		}
	}()
	handle()
}

// Result returns the answer to a request with that context. Any but a whole 2xx is an error.
func (r *Recorder) Result(ctx context.Context) (header http.Header, body []byte, err error) {
	if header, _, err = r.Open(ctx); err != nil {
		return nil, nil, err
	}
	return header, bytes.Join(r.body, nil), nil
}

// Open is Result for a body that may be large.
func (r *Recorder) Open(ctx context.Context) (header http.Header, body io.Reader, err error) {
	if ctx.Err() == nil { // or else the handler may have stopped short
		r.WriteHeader(http.StatusOK)
	}
	if err := cmp.Or(r.err, context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
	if r.response.StatusCode >= http.StatusMultipleChoices {
		return nil, nil, diagnosis.FromResponse(r.response)
	}
	return r.response.Header, &r.body, nil
}
