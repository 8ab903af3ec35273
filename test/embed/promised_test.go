package proxy_test

import (
	"context"
	cryptotls "crypto/tls"
	"crypto/x509"
	"net/http"
	"time"

	"github.com/rs/zerolog"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/proxy"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
	"github.com/watchproxy/watchproxy/status"
	"github.com/watchproxy/watchproxy/tls"
)

// This file compiles only while every name that the first release exported is there, with its fields.
// Where a signature has only types that another module can name, it is held to those too.

var (
	_ = proxy.Options{Settings: settings.Proxy{}, Tokens: nil, Log: zerolog.Nop(), Metrics: nil}
	_ = proxy.Member{Name: "", Cluster: (*cluster.Cluster)(nil), Err: error(nil), Settings: settings.Cluster{}}

	_ func(proxy.Options) (*proxy.Proxy, error)          = proxy.New
	_ func(*proxy.Proxy)                                 = (*proxy.Proxy).Close
	_ func(*proxy.Proxy, context.Context, time.Duration) = (*proxy.Proxy).Drain
	_ func(*proxy.Proxy) status.Report                   = (*proxy.Proxy).Report
	_ func(*proxy.Proxy, []proxy.Member, string)         = (*proxy.Proxy).SetClusters
	_ http.Handler                                       = (*proxy.Proxy)(nil)
)

var (
	_ = cache.Options{
		Cluster: "", Server: "", Own: http.DefaultTransport, Identity: func() string { return "" },
		Settings: settings.Cluster{}, Budget: (*cache.Budget)(nil), Log: zerolog.Nop(), Metrics: nil,
	}
	_ = cache.Request{Accept: "", Unshared: "", Consumer: http.DefaultTransport, ConsumerKey: "", Connection: ""}
	_ = cache.Page{Reason: "", Warnings: []string{}, Arrived: time.Time{}}
	_ = cache.Watcher{Encoding: "", Warnings: []string{}}

	_ error                                                                       = cache.Miss("")
	_ func(int64, int) *cache.Budget                                              = cache.NewBudget
	_ func(*cache.Budget) int64                                                   = (*cache.Budget).Bytes
	_ func(cache.Options) *cache.Cache                                            = cache.New
	_ func(*cache.Cache, context.Context, *cache.Request) (*cache.Page, error)    = (*cache.Cache).List
	_ func(*cache.Cache, *cache.Request) http.RoundTripper                        = (*cache.Cache).Remember
	_ func(*cache.Cache) ([]status.Stream, uint64)                                = (*cache.Cache).Report
	_ func(*cache.Cache, context.Context)                                         = (*cache.Cache).Run
	_ func(*cache.Cache, context.Context, *cache.Request) (*cache.Watcher, error) = (*cache.Cache).Watch
	_ func(*cache.Watcher)                                                        = (*cache.Watcher).Close
	_ func(*cache.Watcher) (int, time.Duration)                                   = (*cache.Watcher).Lag
)

// These are reached through types that another module can use, but not name.
var _ = func(ctx context.Context, c *cache.Cache, r *cache.Request, page *cache.Page, w *cache.Watcher) {
	r.Prefix, r.Namespace, r.GroupVersionResource = "", "", schema.GroupVersionResource{}
	r.Watch, r.ResourceVersion, r.Limit, r.Continue, r.Bookmarks = true, "", 1, "", true
	r.Timeout, r.IncludeObject, r.Selector.Labels, r.Selector.Fields = time.Second, metav1.IncludeNone, "", ""
	_, _, _ = r.Options, r.Preference, page.List

	_ = c.Doubts(r.Collection, http.StatusNotFound)
	c.Notify(ctx, r.Collection, func(string) {})
	_, _ = w.Source()
	batch, err := w.Next()
	_, _, _, _ = batch.Len(), batch.Bytes(), batch.Messages(), batch.Arrived
	w.Last(err).Reset()
}

var (
	_ = shim.Options{
		Cluster: "", Identity: "", Settings: settings.Cluster{}, Own: http.DefaultTransport,
		Log: zerolog.Nop(), Metrics: nil,
	}

	_ func(http.Handler) http.Handler                       = shim.WithPing
	_ func(shim.Options) *shim.Shim                         = shim.New
	_ func(*shim.Shim) []status.Shim                        = (*shim.Shim).Report
	_ func(*shim.Shim, context.Context)                     = (*shim.Shim).Run
	_ func(*shim.Shim, http.RoundTripper) http.RoundTripper = (*shim.Shim).Wrap
)

var (
	_ func() ([]byte, error)                               = tls.GenerateAuthority
	_ func([]byte) (*tls.Authority, error)                 = tls.ParseAuthority
	_ func(*tls.Authority) []byte                          = (*tls.Authority).CertificatePEM
	_ func(*tls.Authority, []string) (*tls.Serving, error) = (*tls.Authority).Issue
	_ func(string, string) (*tls.Serving, error)           = tls.Load
	_ func(*tls.Serving) *cryptotls.Config                 = (*tls.Serving).Config
	_ func(*tls.Serving) *x509.Certificate                 = (*tls.Serving).Leaf
	_ func(*tls.Serving) (bool, error)                     = (*tls.Serving).Refresh
)
