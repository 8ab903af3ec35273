package config

import (
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
)

// Kubeconfigs says where the clusters are found.
func (o *Options) Kubeconfigs() fleet.KubeconfigOptions {
	return fleet.KubeconfigOptions{
		Kubeconfig:  o.Kubeconfig,
		Dir:         o.KubeconfigDir,
		Contexts:    o.Contexts,
		AllContexts: o.AllContexts,
	}
}

// ClusterOptions tunes the way to a cluster, for this release of the program.
func (o *Options) ClusterOptions(version string) cluster.Options {
	return cluster.Options{
		ExecTimeout:           o.ExecTimeout,
		DeadConnectionTimeout: o.DeadConnectionTimeout,
		ReloadInterval:        o.ReloadInterval,
		UserAgent:             "watchproxy/" + version,
	}
}
