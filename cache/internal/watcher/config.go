package watcher

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/watchproxy/watchproxy/cache/internal/poll"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Config is what the watchers of one cluster have in common.
type Config struct {
	*stream.Cluster
	Server       kube.Server
	Streams      *registry.Registry
	Baselines    *poll.Baselines
	Blocks       *wire.Blocks
	PollInterval time.Duration
	Rules        func() read.Rules
	// Pace spreads the dedicated watches that resume together, as after a restart or an eviction.
	Pace *rate.Limiter
	Left Left

	successor atomic.Pointer[Config]
}

func (c *Config) whyNotShared(r *registry.Request) source.Reason {
	return c.Rules().WhyNot(r.GroupResource(), &r.Options, r.Preference.Shape)
}

// NewPace lets a few watches resume at once, and 2,000 in ten seconds.
func NewPace() *rate.Limiter { return rate.NewLimiter(200, 50) }
