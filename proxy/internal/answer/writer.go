// Package answer is the consumer's end of a request. It labels each answer with its source and reason,
// writes errors in the form that Kubernetes clients read, and gives up on a consumer that stops reading.
package answer

import (
	"bufio"
	"net"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
)

// Outcome is how a request was answered.
type Outcome struct {
	Source source.Source
	Reason source.Reason
	Code   int
}

// Options describe one answer.
type Options struct {
	// Path is the request's escaped path within its cluster, which decides the form of an error.
	Path string
	// StallTimeout is how long a write may block.
	StallTimeout time.Duration
	// OnHeader is called once, just before the final headers go out, so a watch is reported while it is open.
	OnHeader func(Outcome)
	// OnWrite, if set, is told the size of each part of the body. For an upgrade any goroutine may call it.
	OnWrite func(bytes int)
	// MaxWrite, if set, says how much of a write of that size the server may be given at once.
	MaxWrite func(size int) int
}

// Writer is the http.ResponseWriter of one request. It supports flushing and hijacking.
type Writer struct {
	next    http.ResponseWriter
	opts    Options
	outcome Outcome
	refusal string
	stall   stallGuard
}

// NewWriter wraps the server's writer. The caller must Close it before the handler returns.
func NewWriter(next http.ResponseWriter, opts Options) *Writer {
	if opts.OnWrite == nil {
		opts.OnWrite = func(int) {}
	}
	return &Writer{next: next, opts: opts, stall: stallGuard{writer: next, timeout: opts.StallTimeout, created: time.Now()}}
}

// Label says who answers, and why.
func (w *Writer) Label(from source.Source, reason source.Reason) {
	w.outcome.Source, w.outcome.Reason = from, reason
	w.Header().Set(source.Header, string(from))
	w.Header().Set(source.ReasonHeader, string(reason))
}

// Started reports whether the headers have gone out, so that it is too late for an error.
func (w *Writer) Started() bool { return w.outcome.Code != 0 }

// Stalled reports whether a write was made to fail because the consumer had stopped reading.
func (w *Writer) Stalled() bool { return w.stall.hasStalled() }

// Interrupt makes writes fail, a blocked one too, after a moment in which last words can still go out.
// Any goroutine may call it.
func (w *Writer) Interrupt() { w.stall.endBy(time.Now().Add(time.Second / 4)) }

// InterruptBody makes reads of the request's body fail, a blocked one too. Any goroutine may call it.
func (w *Writer) InterruptBody() { w.stall.endReads() }

// BlockedFor is how long the write that is under way has taken, or zero. Any goroutine may call it.
func (w *Writer) BlockedFor() time.Duration { return w.stall.blockedFor() }

// Abort breaks the connection, or its HTTP/2 stream, in place of an answer. It is recorded as a 502, and does
// not return.
func (w *Writer) Abort(reason source.Reason) {
	w.Label(source.Proxy, reason)
	w.start(http.StatusBadGateway)
	panic(http.ErrAbortHandler)
}

// Close stops the timer that watches for a stall.
func (w *Writer) Close() { w.stall.stop() }

// Header implements http.ResponseWriter.
func (w *Writer) Header() http.Header { return w.next.Header() }

// WriteHeader implements http.ResponseWriter.
func (w *Writer) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.start(code)
	}
	w.next.WriteHeader(code)
}

func (w *Writer) Write(p []byte) (written int, err error) {
	w.start(http.StatusOK)
	if w.opts.MaxWrite == nil || len(p) == 0 {
		return w.write(p)
	}
	for most := w.opts.MaxWrite(len(p)); written < len(p) && err == nil; {
		var n int
		n, err = w.write(p[written:min(len(p), written+most)])
		written += n
	}
	return written, err
}

func (w *Writer) write(p []byte) (int, error) {
	w.stall.beginWrite()
	defer w.stall.endWrite()
	n, err := w.next.Write(p)
	w.opts.OnWrite(n)
	return n, err
}

// FlushError is for http.ResponseController.
func (w *Writer) FlushError() error {
	w.stall.beginWrite()
	defer w.stall.endWrite()
	return http.NewResponseController(w.next).Flush()
}

// Hijack is for upgrades.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.next).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.start(http.StatusSwitchingProtocols)
	return countedConn{conn, w.opts.OnWrite}, buffered, nil
}

func (w *Writer) start(code int) {
	if !w.Started() {
		w.outcome.Code = code
		w.opts.OnHeader(w.outcome)
		w.opts.OnHeader = nil // a watch must not keep what that refers to
	}
}
