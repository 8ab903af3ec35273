package server

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/kube"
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

// client is for single requests about the Secrets.
func (c *clusterSecrets) client() kube.Client {
	return kube.Client{Transport: c.home.AsProxy(), SilenceTimeout: firstListTimeout}
}

// settleIntervals of --reload-interval are the Keeper's Settle: 10 s by default, in which a controller has connected.
const settleIntervals = 5

// keepAttached runs --keep-attached until ctx ends.
func (s *server) keepAttached(ctx context.Context) {
	subject := s.subject("keep-attached")
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		subject.report(false, s.keeper.Keep(ctx, s.attachments.now.Load().lacking))
	}, s.Options.ReloadInterval)
}
