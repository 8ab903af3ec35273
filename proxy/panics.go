package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// panics keeps a panic to the request that it happened in, and counts and logs it.
type panics struct {
	log   zerolog.Logger
	count *prometheus.CounterVec
}

// recoverRequest must be deferred. It answers 500 if it still can, and otherwise cuts the answer off.
func (p *panics) recoverRequest(w *answer.Writer, cluster string) {
	cause := recover()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); errors.Is(err, http.ErrAbortHandler) {
		panic(http.ErrAbortHandler)
	}
	p.note(cluster, cause)
	if w.Started() {
		panic(http.ErrAbortHandler) // a cut answer must not look whole
	}
	w.Header().Del("Content-Encoding")
	w.Header().Del("Content-Length")
	const message = "watchproxy failed on this request; its log has the details"
	w.Refuse(source.Panic, answer.NewStatus(http.StatusInternalServerError, message))
}

// note must be called on the goroutine that panicked, for its stack.
func (p *panics) note(cluster string, cause any) {
	p.count.WithLabelValues(cluster).Inc()
	p.log.Error().Str("cluster", cluster).Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).
		Msg("a request panicked")
}
