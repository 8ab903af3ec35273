// Package admin serves the proxy's own endpoints: probes, metrics, status, the page and profiles.
package admin

import (
	"compress/gzip"
	"embed"
	"encoding/json"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statusview"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

//go:embed page
var embedded embed.FS

// contentSecurityPolicy allows the page's own files, and makes the browser refuse any string as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// Options says what the endpoints show.
type Options struct {
	Report func() status.Report
	// Ready says why the proxy is not, as it starts or drains. In between it never depends on a cluster.
	Ready             func() error
	CertificateExpiry func() time.Time
	CertificateValid  func() bool
	// Registry holds the proxy's counters. New adds the gauges to it.
	Registry  *prometheus.Registry
	Profiling bool
	// LoopbackOnly has All refuse requests for other hosts' names, but for /livez and /readyz. A web site could
	// otherwise point its own name at 127.0.0.1, and read the status or the metrics through a visitor's browser.
	LoopbackOnly bool
	// ProbesLoopbackOnly is the same for Probes.
	ProbesLoopbackOnly bool
}

// Handlers are the endpoints, for two audiences.
type Handlers struct {
	// Probes has /livez, /readyz and /metrics, none of which names a user.
	Probes http.Handler
	// All adds /status, the page and, if asked for, profiles.
	All http.Handler
}

// New returns the endpoints.
func New(o Options) Handlers {
	o.Registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		gauges{report: o.Report, certificateExpiry: o.CertificateExpiry, certificateValid: o.CertificateValid},
	)
	all := probes(o, o.LoopbackOnly)
	all.Handle("/", withHostCheck(o.LoopbackOnly, details(o)))
	return Handlers{Probes: probes(o, o.ProbesLoopbackOnly), All: all}
}

func probes(o Options, loopbackOnly bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := o.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok")
	})
	metrics := promhttp.HandlerFor(withUpstreamLabel(o.Registry), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	mux.Handle("GET /metrics", withHostCheck(loopbackOnly, metrics))
	return mux
}

func details(o Options) http.Handler {
	mux := http.NewServeMux()
	page, _ := fs.Sub(embedded, "page") // fails only for a malformed name
	mux.Handle("/", http.FileServerFS(page))
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) { writeReport(w, r, o.Report()) })
	if o.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if r.Method != http.MethodGet && r.Method != http.MethodHead && r.URL.Path != "/debug/pprof/symbol" {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "the admin endpoints are read-only", http.StatusMethodNotAllowed)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func withHostCheck(loopbackOnly bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if loopbackOnly && !isLoopbackName(r.Host) {
			const message = "this address is on loopback, and answers only as localhost or a loopback IP address"
			http.Error(w, message, http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// writeReport compresses, because thousands of consumers make megabytes that the page asks for again and again.
func writeReport(w http.ResponseWriter, r *http.Request, report status.Report) {
	report.Summary = statusview.Summarize(report)
	w.Header().Set("Content-Type", "application/json")
	body := io.Writer(w)
	if wire.AcceptsGzip(r.Header) {
		w.Header().Set("Content-Encoding", "gzip")
		compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for an unknown level
		defer func() { _ = compressor.Close() }()
		body = compressor
	}
	_ = json.NewEncoder(body).Encode(report) // the caller has gone
}
