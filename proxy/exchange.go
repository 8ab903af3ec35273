package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// exchange is one request and its answer. As a ResponseWriter it labels,
// counts and logs the answer, and gives up on a consumer that stops reading.
type exchange struct {
	route
	proxy   *Proxy
	writer  http.ResponseWriter
	request *http.Request
	began   time.Time

	// These are set as the request goes its way.
	consumer *identity.Consumer
	plan     classify.Plan
	source   source.Source
	reason   source.Reason
	code     int

	stall stallGuard
}

func (p *Proxy) newExchange(w http.ResponseWriter, r *http.Request, to route) *exchange {
	return &exchange{
		route: to, proxy: p, writer: w, request: r, began: time.Now(),
		stall: stallGuard{writer: w, timeout: p.opts.Settings.StalledConsumerTimeout},
	}
}

func (x *exchange) clusterName() string {
	if x.backend == nil {
		return ""
	}
	return x.backend.Name
}

func (x *exchange) answerAs(from source.Source, reason source.Reason) {
	x.source, x.reason = from, reason
	x.Header().Set(source.Header, string(from))
	x.Header().Set(source.ReasonHeader, string(reason))
}

func (x *exchange) Header() http.Header { return x.writer.Header() }

func (x *exchange) WriteHeader(code int) {
	if code >= http.StatusOK {
		x.record(code)
	}
	x.writer.WriteHeader(code)
}

func (x *exchange) Write(p []byte) (int, error) {
	if x.code == 0 {
		x.record(http.StatusOK)
	}
	x.stall.beginWrite()
	defer x.stall.endWrite()
	return x.writer.Write(p)
}

// FlushError is for http.ResponseController.
func (x *exchange) FlushError() error {
	x.stall.beginWrite()
	defer x.stall.endWrite()
	return http.NewResponseController(x.writer).Flush()
}

// Hijack is for upgrades.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(x.writer).Hijack()
	if err == nil {
		x.record(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// record counts and logs the answer as its headers go out, so that a watch shows while it is open.
func (x *exchange) record(code int) {
	if x.code != 0 {
		return
	}
	x.code = code
	opts, took := &x.proxy.opts, time.Since(x.began)
	name, verb := x.clusterName(), cmp.Or(x.plan.Verb, "other")
	opts.Metrics.Requests.WithLabelValues(name, verb, string(x.source), string(x.reason), strconv.Itoa(code)).Inc()
	opts.Metrics.RequestDuration.WithLabelValues(name, verb, string(x.source)).Observe(took.Seconds())
	served := code < http.StatusMultipleChoices
	if x.plan.IsRead() && x.source != source.Cache && served {
		x.backend.unshared.note(x.plan.Target.GroupResource(), x.reason)
	}
	if !opts.Settings.AccessLog {
		return
	}

	event := opts.Log.Info().Str("cluster", name).Str("verb", verb)
	if x.consumer != nil {
		if code != http.StatusUnauthorized && code < http.StatusInternalServerError {
			x.user()
		}
		event.Str("user", x.backend.names.Known(x.consumer))
	}
	if t := &x.plan.Target; x.plan.IsResource {
		event.Stringer("resource", t.GroupResource()).Str("subresource", t.Subresource).Str("namespace", t.Namespace).Str("name", t.Name)
	}
	// Never the query: an exec's command is there, and may hold a secret.
	event.Str("path", x.path).Int("code", code).Str("source", string(x.source)).Str("reason", string(x.reason)).
		Str("client", x.request.RemoteAddr).Str("userAgent", x.request.UserAgent()).Dur("took", took).Msg("request")
}

// user is the consumer's name. The first time, that takes a request to the cluster.
func (x *exchange) user() string {
	return x.backend.names.Lookup(x.request.Context(), x.consumer, x.plan.Target.Prefix)
}

// finish is deferred. It confines a panic to its request.
func (x *exchange) finish() {
	cause := recover()
	defer x.stall.stop()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
		x.proxy.notePanic(x.clusterName(), cause)
		if x.code == 0 {
			x.Header().Del("Content-Encoding")
			x.Header().Del("Content-Length")
			x.refuse(source.Panic, newStatus(http.StatusInternalServerError, "watchproxy failed on this request; its log has the details"))
			return
		}
	}
	panic(http.ErrAbortHandler) // a cut answer must not look whole
}

// notePanic is called on the goroutine that panicked, for its stack.
func (p *Proxy) notePanic(cluster string, cause any) {
	p.opts.Metrics.Panics.WithLabelValues(cluster).Inc()
	p.opts.Log.Error().Str("cluster", cluster).Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("a request panicked")
}
