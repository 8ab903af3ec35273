// Package shim fills in and filters the non-resource endpoints of a cluster.
package shim

import (
	"context"
	"net/http"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/settings"
	"github.com/watchproxy/watchproxy/internal/status"
)

// Options describe one cluster.
type Options struct {
	Cluster string
	// Identity is the proxy's own credential, in words.
	Identity string
	Settings settings.Cluster
	// Own carries the proxy's credential. It is nil without one.
	Own     http.RoundTripper
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// Shim is the middleware of one cluster.
type Shim struct{ opts Options }

// New starts nothing.
func New(opts Options) *Shim { return &Shim{opts: opts} }

// Run blocks until ctx ends.
func (s *Shim) Run(ctx context.Context) { <-ctx.Done() }

// Wrap returns the transport for one consumer's non-resource requests.
func (s *Shim) Wrap(consumer http.RoundTripper) http.RoundTripper { return consumer }

// Report lists what is filled in or filtered.
func (s *Shim) Report() []status.Shim { return nil }
