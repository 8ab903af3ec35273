package config

import (
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cluster"
)

// Sources says where the clusters are found.
func (o *Options) Sources() cluster.Sources {
	return cluster.Sources{Kubeconfig: o.Kubeconfig, Dir: o.KubeconfigDir, Contexts: o.Contexts, AllContexts: o.AllContexts}
}

// ClusterOptions tunes the way to a cluster, for this release of the program.
func (o *Options) ClusterOptions(version string, log zerolog.Logger) cluster.Options {
	return cluster.Options{
		ExecTimeout:           o.ExecTimeout,
		DeadConnectionTimeout: o.DeadConnectionTimeout,
		ReloadInterval:        o.ReloadInterval,
		UserAgent:             "watchproxy/" + version,
		Log:                   log,
	}
}
