package proxy

import (
	"io"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/settings"
)

// Options are what holds for all clusters. The zero value means the defaults.
type Options struct {
	// Settings are the defaults if they are wholly zero. To change some, start from DefaultOptions.
	Settings settings.Proxy
	// Log gets faults, and requests if Settings.AccessLog is set. The zero value logs nothing.
	Log zerolog.Logger
	// AuditLog, if set, gets every request as audit.k8s.io/v1 events, one line to a Write, and one Write at a time.
	// A request waits for its Write, and goes on if that fails.
	AuditLog io.Writer
	// Registerer, if set, gets the proxy's counters and its histogram.
	Registerer prometheus.Registerer

	// Tokens is for the watchproxy command. It is nil when issued tokens are off.
	Tokens *token.Keyring
}

// DefaultOptions returns what the zero Options mean, for editing.
func DefaultOptions() Options { return Options{Settings: settings.DefaultProxy()} }

// complete fills in the defaults, and checks the result.
func (o *Options) complete() error {
	o.Settings = o.Settings.OrDefault()
	return o.Settings.Validate()
}

// Member is a cluster to serve, at /k8s/clusters/NAME.
type Member struct {
	Name string
	// Cluster is nil if it can't be used. It then answers 503, and Err says why.
	// The caller closes a Cluster once the proxy no longer serves it.
	Cluster *cluster.Cluster
	Err     error
	// Settings are the defaults if they are wholly zero. To change some, start from settings.DefaultCluster.
	Settings settings.Cluster
}

// completed returns the member with its defaults. One whose settings are invalid can't be used.
func (m Member) completed() Member {
	m.Settings = m.Settings.OrDefault()
	if err := m.Settings.Validate(); err != nil && m.Cluster != nil {
		m.Cluster, m.Err = nil, err
	}
	return m
}
