// Package forward sends a request to the cluster as it came, and the answer back as it comes.
//
// It changes only what must change on the way: the cluster's prefix in the path and in a redirect. The consumer's
// transport adds X-Forwarded-For. An answer that the cluster cuts off is cut off for the consumer too.
package forward

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	"github.com/watchproxy/watchproxy/internal/kube"
)

// ErrEnd gives an answer a clean end, if it is the cause for which the request's context ends.
var ErrEnd = errors.New("connect again")

// Request is how one request is forwarded.
type Request struct {
	Transport http.RoundTripper
	// Path is the escaped path within the cluster, and Root what stood before it.
	Root, Path string
	// Server is the cluster's URL.
	Server string
	// Inspect sees the answer first. It may change it, or return an error to have Fail answer instead.
	Inspect func(*http.Response) error
	Fail    func(error)
}

// Serve forwards the request.
func (f *Request) Serve(w http.ResponseWriter, r *http.Request) {
	proxy := httputil.ReverseProxy{
		Transport:      f.Transport,
		Rewrite:        f.rewrite,
		ModifyResponse: func(response *http.Response) error { return f.modify(r.Context(), response) },
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { f.Fail(err) },
		ErrorLog:       quiet,
		BufferPool:     buffers{},
	}
	proxy.ServeHTTP(w, r)
}

// quiet drops what ReverseProxy says of a cut answer.
// The consumer sees the cut, and a lasting fault is logged elsewhere.
var quiet = log.New(io.Discard, "", 0)

func (f *Request) rewrite(r *httputil.ProxyRequest) {
	path, _ := url.PathUnescape(f.Path) // the server has parsed it once already
	// ReverseProxy drops the parameters that it can't parse, but that is for the cluster to decide.
	r.Out.URL = &url.URL{Path: path, RawPath: f.Path, RawQuery: r.In.URL.RawQuery, ForceQuery: r.In.URL.ForceQuery}
	r.Out.Host = ""
}

func (f *Request) modify(ctx context.Context, response *http.Response) error {
	location := response.Header.Get("Location")
	if strings.HasPrefix(location, "/") && !strings.HasPrefix(location, "//") {
		if server, err := url.Parse(f.Server); err == nil {
			base := strings.TrimSuffix(server.EscapedPath(), "/") + "/"
			response.Header.Set("Location", f.Root+"/"+strings.TrimPrefix(strings.TrimPrefix(location, base), "/"))
		}
	}
	if response.ContentLength < 0 && response.StatusCode == http.StatusOK {
		response.Body = endable{response.Body, ctx}
	}
	return f.Inspect(response)
}

// endable lets a watch be ended cleanly. Clients resume after that, but list again after a reset.
type endable struct {
	io.ReadCloser
	ctx context.Context
}

func (e endable) Read(p []byte) (int, error) {
	n, err := e.ReadCloser.Read(p)
	if err != nil && (errors.Is(context.Cause(e.ctx), ErrEnd) || errors.Is(err, kube.ErrMoved)) {
		err = io.EOF
	}
	return n, err
}

const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }
