package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/fleet"
)

// firstListTimeout bounds the wait for the Secrets at the start. Without the wait, a new replica would turn
// consumers away for a moment; without the bound, one cluster's outage would hold up the others.
const firstListTimeout = 10 * time.Second

// clusterSecrets is the source of --cluster-secrets, and the cluster that it reads.
type clusterSecrets struct {
	*fleet.ClusterSecrets
	home *home.Cluster
}

func openClusterSecrets(ctx context.Context, o *config.Options, options cluster.Options) (*clusterSecrets, error) {
	opened, err := home.Open(o.Kubeconfigs(), options)
	if err != nil {
		return nil, fmt.Errorf("cluster-secrets: %w", err)
	}
	c := &clusterSecrets{fleet.NewClusterSecrets(opened.Cluster, o.SecretOptions()), opened}
	ctx, cancel := context.WithTimeout(ctx, firstListTimeout)
	defer cancel()
	_ = c.List(ctx) // Load reports it, and Run tries again
	return c, nil
}

// Load also takes up a new credential for the cluster that holds the Secrets.
func (c *clusterSecrets) Load() ([]fleet.Entry, error) {
	entries, err := c.ClusterSecrets.Load()
	return entries, errors.Join(err, c.home.Refresh())
}
