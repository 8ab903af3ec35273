package proxy

import (
	"fmt"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/proxy/internal/accesslog"
	"github.com/watchproxy/watchproxy/proxy/internal/cors"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// streamBytes is what a stream with no objects takes: its goroutines, its upstream watch and that one's buffer.
const streamBytes = 40 << 10

// common is all that the clusters of a proxy share: its options and its limits.
type common struct {
	Options
	metrics *metrics.Metrics
	origins cors.Origins
	budget  *budget.Budget
	watches *openWatches
	// seats are for the costly work that the proxy does itself.
	seats     *fair.Pool
	memory    *fair.Memory
	views     view.Catalog
	documents *documents.Store
	panics    *panics
	accessLog accesslog.Log
	// isServed reports whether a cluster of that name is served at present.
	isServed func(name string) bool
	// refresh brings each backend up to date with its cluster.
	refresh func()
}

func newCommon(opts Options, isServed func(name string) bool) (*common, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	origins, err := cors.Compile(opts.Settings.CORSAllowedOrigins)
	if err != nil {
		return nil, err
	}
	counters := metrics.New()
	if opts.Registerer != nil {
		if err := opts.Registerer.Register(counters); err != nil {
			return nil, fmt.Errorf("registering watchproxy's metrics: %w", err)
		}
	}
	memory := budget.New(opts.Settings.MaxCacheBytes, opts.Settings.MaxStreams)
	memory.ChargeForPlaces(streamBytes)
	accessLog := accesslog.Log{Audit: accesslog.NewAudit(opts.AuditLog)}
	if opts.Settings.AccessLog {
		accessLog.Lines = &opts.Log
	}
	return &common{
		Options: opts, metrics: counters, origins: origins, isServed: isServed, accessLog: accessLog,
		budget:    memory,
		watches:   newOpenWatches(opts.Settings),
		seats:     fair.NewPool(),
		memory:    fair.NewMemory(opts.Settings.MaxRequestBytes, memory),
		documents: documents.NewStore(memory),
		panics:    &panics{log: opts.Log, count: counters.Panics},
	}, nil
}
