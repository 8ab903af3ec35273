package fleet

import (
	"context"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet/internal/secrets"
)

// ClusterSecretOptions say which Secrets to read, and what they may run.
type ClusterSecretOptions struct {
	Namespaces []string
	// Exec lists the exec plugins that a Secret may run: each a command, and then any arguments that the
	// plugin's own must begin with. Whoever can write a Secret gains the identity of these plugins.
	Exec []string
	// ExecEnv names the environment variables that a Secret may give its plugin, each as NAME or NAME=VALUE.
	ExecEnv []string
}

// ClusterSecrets is the Source of Argo CD's cluster Secrets and Cluster API's kubeconfig Secrets. In a namespace
// where `watchproxy flux attach` has been run, it also has every other kubeconfig Secret.
//
// A Secret can name no file, and run no plugin but those of its options. A cluster whose credential can't be used
// is listed without one, and named in Load's error. A cluster that can't have its own name is served as
// NAMESPACE.SECRET. None is served at "/" unless it is the DefaultCluster.
type ClusterSecrets struct{ source *secrets.Source }

// NewClusterSecrets reads nothing yet. The Secrets are in home, which the caller closes after Run has returned.
func NewClusterSecrets(home *cluster.Cluster, options ClusterSecretOptions) *ClusterSecrets {
	policy := secrets.Policy{Commands: options.Exec, Env: options.ExecEnv}
	return &ClusterSecrets{secrets.New(home.AsProxy(), options.Namespaces, policy)}
}

// List reads the Secrets once, and returns what it could not read. Call it before Run, or in place of it.
func (c *ClusterSecrets) List(ctx context.Context) error { return c.source.List(ctx) }

// Run follows the Secrets until ctx ends.
func (c *ClusterSecrets) Run(ctx context.Context) { c.source.Run(ctx) }

// Changed has a value when a Secret has changed, so that its one receiver need not wait for its next Load.
func (c *ClusterSecrets) Changed() <-chan struct{} { return c.source.Changed() }

// Load implements Source. It is safe to call while Run runs.
func (c *ClusterSecrets) Load() ([]Entry, error) {
	found, err := c.source.Load()
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{
			Name: e.Name, Origin: e.Origin, Config: e.Config, Err: e.Err,
			User: e.User, Cluster: e.Cluster, Secret: &e.Secret, secretName: e.SecretName,
		}
	}
	return entries, err
}
