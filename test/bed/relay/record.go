package relay

import (
	"bufio"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
)

// exchange is a request and what has become of it.
type exchange struct {
	request     Request
	code, bytes atomic.Int64
	ended       atomic.Bool
}

// Requests returns the matching requests in order of arrival, with those that middleware answered.
func (h *HTTP) Requests(match Match) []Request {
	h.mu.Lock()
	exchanges := slices.Clone(h.exchanges)
	h.mu.Unlock()
	var matching []Request
	for _, e := range exchanges {
		r := e.request
		r.Open, r.Code, r.Bytes = !e.ended.Load(), int(e.code.Load()), e.bytes.Load()
		if match(r) {
			matching = append(matching, r)
		}
	}
	return matching
}

// Count counts the matching requests.
func (h *HTTP) Count(match Match) int { return len(h.Requests(match)) }

// OpenWatches counts the watches of a resource that were accepted and have not ended.
func (h *HTTP) OpenWatches(resource string) int {
	return h.Count(Watches(resource).And(func(r Request) bool { return r.Open && r.Code == http.StatusOK }))
}

// Bytes adds up the response bodies of the matching requests, as sent: gzip counts as compressed.
func (h *HTTP) Bytes(match Match) (sum int64) {
	for _, r := range h.Requests(match) {
		sum += r.Bytes
	}
	return sum
}

// Forget drops the record of requests that have ended, and counts the bytes of open ones from zero.
func (h *HTTP) Forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.exchanges = slices.DeleteFunc(h.exchanges, func(e *exchange) bool {
		e.bytes.Store(0)
		return e.ended.Load()
	})
}

type recorder struct {
	http.ResponseWriter
	exchange *exchange
}

func (r recorder) WriteHeader(code int) {
	r.exchange.code.Store(int64(code))
	r.ResponseWriter.WriteHeader(code)
}

func (r recorder) Write(p []byte) (int, error) {
	r.exchange.code.CompareAndSwap(0, http.StatusOK)
	r.exchange.bytes.Add(int64(len(p)))
	return r.ResponseWriter.Write(p)
}

func (r recorder) Flush() {
	r.exchange.code.CompareAndSwap(0, http.StatusOK)
	_ = http.NewResponseController(r.ResponseWriter).Flush() // The next write reports a client that is gone.
}

func (r recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.exchange.code.Store(http.StatusSwitchingProtocols)
	return http.NewResponseController(r.ResponseWriter).Hijack()
}

func (r recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
