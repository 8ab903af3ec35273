// Package shim fills in and filters the non-resource endpoints of a cluster.
//
// Every request goes to the cluster first, as its consumer. An endpoint is filled in only if the
// cluster lacks it and yet gives that consumer some discovery, and only with what that consumer
// can read. A 403 shows a lack only on a server that is shown to be no complete cluster.
// No failure is turned into a shorter answer, and no 404 is remembered.
package shim

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim/internal/openapi"
	"github.com/watchproxy/watchproxy/shim/internal/unlistable"
	"github.com/watchproxy/watchproxy/status"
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
type Shim struct {
	opts       Options
	configured []schema.GroupVersion
	ledger     *ledger
	served     *servedEndpoints
	openapi    *openapi.Builder
	// unlistable is nil unless such resources are hidden.
	unlistable *unlistable.Tracker
	// unknownNames is nil until the names have been checked.
	unknownNames atomic.Pointer[[]status.Shim]
}

// New starts nothing. The settings must be valid.
func New(opts Options) *Shim {
	s := &Shim{
		opts:    opts,
		ledger:  newLedger(opts),
		served:  newServedEndpoints(opts.Settings.Streams.NotFoundTimeout),
		openapi: openapi.NewBuilder(),
	}
	for _, name := range opts.Settings.Shim.APIGroups {
		if gv, err := schema.ParseGroupVersion(name); err == nil && gv.Group != "" {
			s.configured = append(s.configured, gv)
		}
	}
	if opts.Settings.Shim.HideUnlistable && opts.Own != nil {
		s.unlistable = unlistable.New(unlistable.Options{
			Own:        opts.Own,
			Configured: s.configured,
			After:      opts.Settings.Shim.UnlistableAfter,
			Log:        opts.Log.With().Str("identity", opts.Identity).Logger(),
		})
	}
	return s
}

// Run checks the names of custom resources in the settings, and looks for unlistable resources
// if they are to be hidden. It blocks until ctx ends.
func (s *Shim) Run(ctx context.Context) {
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { s.followNames(ctx) })
	switch {
	case s.unlistable != nil:
		s.unlistable.Run(ctx)
	case s.opts.Settings.Shim.HideUnlistable:
		s.opts.Log.Warn().Msg("--hide-unlistable hides nothing, because the proxy has no credential " +
			"for this cluster; give it one, or use --hide")
	}
	<-ctx.Done()
}

// Wrap returns the transport for one consumer's non-resource requests.
// consumer must add that consumer's credential and impersonation to all that it sends.
func (s *Shim) Wrap(consumer http.RoundTripper) http.RoundTripper {
	return transport{shim: s, consumer: consumer}
}

// Report lists what is filled in, filtered or hidden, and the names in the settings that match nothing.
func (s *Shim) Report() []status.Shim {
	report := s.ledger.report()
	if s.unlistable != nil {
		report = append(report, s.unlistable.Report()...)
	}
	if unknown := s.unknownNames.Load(); unknown != nil {
		report = append(report, *unknown...)
	}
	slices.SortStableFunc(report, func(a, b status.Shim) int {
		return cmp.Or(cmp.Compare(a.Prefix, b.Prefix), cmp.Compare(a.Endpoint, b.Endpoint))
	})
	return report
}
