package cluster

import (
	"cmp"
	"time"

	"github.com/rs/zerolog"
)

// The defaults of Options, which DefaultOptions returns.
const (
	defaultExecTimeout           = 30 * time.Second
	defaultDeadConnectionTimeout = 18 * time.Second
	defaultReloadInterval        = 2 * time.Second
)

// Options tunes a Cluster. The zero Options means the defaults. None of these limits can be turned
// off, so a single zero duration means its default too.
type Options struct {
	// ExecTimeout is how long an exec plugin may run, and an OIDC token may take to refresh.
	ExecTimeout time.Duration
	// DeadConnectionTimeout is how soon a connection that has stopped answering is given up.
	DeadConnectionTimeout time.Duration
	// ReloadInterval is how old a reading of the token, certificate and CA files may be.
	ReloadInterval time.Duration
	// UserAgent goes on requests through AsProxy that have no such header, unless the rest.Config has one.
	UserAgent string
	// Log receives the cluster's faults. The zero Logger discards them.
	Log zerolog.Logger
}

// DefaultOptions returns the defaults, for editing.
func DefaultOptions() Options { return Options{}.withDefaults() }

func (o Options) withDefaults() Options {
	o.ExecTimeout = cmp.Or(o.ExecTimeout, defaultExecTimeout)
	o.DeadConnectionTimeout = cmp.Or(o.DeadConnectionTimeout, defaultDeadConnectionTimeout)
	o.ReloadInterval = cmp.Or(o.ReloadInterval, defaultReloadInterval)
	o.UserAgent = cmp.Or(o.UserAgent, "watchproxy")
	return o
}
