package config

import (
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/cluster"
	"github.com/watchproxy/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/token"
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

// Keyring opens the given signing keys, or else the generated one. It is nil if issued tokens are off.
func (o *Options) Keyring() (*token.Keyring, error) {
	if !o.IssuedTokens {
		return nil, nil
	}
	files := token.Files{Keys: o.SigningKeyFiles, DenyList: o.DenyListFile}
	if len(files.Keys) == 0 {
		generated, err := statedir.Dir(o.StateDir).SigningKeyFile()
		if err != nil {
			return nil, err
		}
		files.Keys = []string{generated}
	}
	return token.Open(files)
}
