package relay

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/test/bed"
)

// HTTPOptions says how an HTTP relay serves.
type HTTPOptions struct {
	// Protocol is HTTP/2 with HTTP/1.1 (the default), or bed.HTTP1 alone.
	Protocol bed.Protocol
	// MaxStreams limits the streams on each HTTP/2 connection. The default is 250.
	MaxStreams int
}

// HTTP relays requests with their headers, path and query untouched, upgrades included.
// It adds no credential, and answers 502 when the backend can't be reached. Its certificate is
// that of an API server, so the proxy takes it for one.
type HTTP struct {
	bed.Endpoint
	// Authority signed the relay's first certificate.
	Authority *bed.CA

	t           bed.T
	forward     http.Handler
	certificate atomic.Pointer[tls.Certificate]

	mu        sync.Mutex
	handler   http.Handler
	filter    Filter
	exchanges []*exchange
	watches   map[*watchBody]struct{}
}

// StartHTTP starts a relay to a backend. The backend's path, if any, becomes part of the relay's Endpoint.
func StartHTTP(t bed.T, backend bed.Endpoint, options HTTPOptions) *HTTP {
	t.Helper()
	target, err := url.Parse(backend.URL)
	bed.Check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bed.Check(t, err)

	h := &HTTP{t: t, Authority: bed.NewCA(t), watches: map[*watchBody]struct{}{}}
	h.Endpoint = bed.Endpoint{URL: "https://" + listener.Addr().String() + target.EscapedPath(), CA: h.Authority.Cert}
	h.SetCertificate(h.Authority.APIServing(t))
	quiet := log.New(io.Discard, "", 0)
	h.forward = &httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { aim(r, target) },
		Transport:      byUpgrade{backend.Transport(t, bed.Anonymous, bed.HTTP2), backend.Transport(t, bed.Anonymous, bed.HTTP1)},
		ModifyResponse: h.tapWatch,
		FlushInterval:  -1,
		ErrorLog:       quiet,
	}
	h.Use()

	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:     http.HandlerFunc(h.serve),
		BaseContext: func(net.Listener) context.Context { return ctx },
		TLSConfig:   &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return h.certificate.Load(), nil }},
		Protocols:   options.Protocol.Allowed(),
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: options.MaxStreams},
		ErrorLog:    quiet,
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") }) // It ends with Close.
	t.Cleanup(func() {
		server.Close()
		cancel()
		serving.Wait()
	})
	return h
}

func aim(r *httputil.ProxyRequest, target *url.URL) {
	r.Out.Host = ""
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = target.Scheme, target.Host, r.In.URL.RawQuery
	// Opaque is sent as it is, unless it looks like a host. Middleware that changes the path keeps its change.
	raw, _, _ := strings.Cut(r.In.RequestURI, "?")
	if decoded, err := url.PathUnescape(raw); err == nil && decoded == r.In.URL.Path && !strings.HasPrefix(raw, "//") {
		r.Out.URL.Opaque = raw
	}
	if from, ok := r.In.Header["X-Forwarded-For"]; ok {
		r.Out.Header["X-Forwarded-For"] = from
	}
}

// byUpgrade keeps upgrades off HTTP/2, which has none.
type byUpgrade struct{ plain, upgrade http.RoundTripper }

func (b byUpgrade) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != "" {
		return b.upgrade.RoundTrip(r)
	}
	return b.plain.RoundTrip(r)
}

// SetCertificate changes what new connections are shown.
func (h *HTTP) SetCertificate(pair bed.KeyPair) {
	h.t.Helper()
	certificate := pair.TLS(h.t)
	h.certificate.Store(&certificate)
}

// Middleware wraps the handler that forwards.
type Middleware func(next http.Handler) http.Handler

// Use replaces the middleware for new requests; the first is outermost. With none, requests are forwarded again.
func (h *HTTP) Use(middleware ...Middleware) {
	handler := h.forward
	for _, wrap := range slices.Backward(middleware) {
		handler = wrap(handler)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.handler = handler
}

type requestKey struct{}

func (h *HTTP) serve(w http.ResponseWriter, r *http.Request) {
	e := &exchange{request: Describe(r)}
	defer e.ended.Store(true)
	h.mu.Lock()
	h.exchanges = append(h.exchanges, e)
	handler := h.handler
	h.mu.Unlock()
	handler.ServeHTTP(recorder{w, e}, r.WithContext(context.WithValue(r.Context(), requestKey{}, e.request)))
}
