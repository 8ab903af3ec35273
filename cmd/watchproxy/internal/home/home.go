// Package home opens the cluster that holds a fleet's cluster Secrets, and the replicas' own objects.
package home

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
)

// Cluster is the first context that was asked for, or else the kubeconfig's current one, or else the pod's own cluster.
type Cluster struct {
	*cluster.Cluster
	source *fleet.Kubeconfigs
	config *rest.Config
}

// Open connects to nothing yet. The caller closes the cluster.
func Open(kubeconfigs fleet.KubeconfigOptions, options cluster.Options) (*Cluster, error) {
	chosen := fleet.KubeconfigOptions{Kubeconfig: kubeconfigs.Kubeconfig}
	if len(kubeconfigs.Contexts) > 0 {
		chosen.Contexts, chosen.Dir = kubeconfigs.Contexts[:1], kubeconfigs.Dir
	}
	c := &Cluster{source: fleet.NewKubeconfigs(chosen)}
	entries, err := fleet.Load(c.source)
	i := slices.IndexFunc(entries, func(e fleet.Entry) bool {
		return chosen.Contexts == nil || e.Name == chosen.Contexts[0]
	})
	if i < 0 {
		err = cmp.Or(err, errors.New("no kubeconfig has it"))
		return nil, fmt.Errorf("there is no cluster to read Secrets from: %w", err)
	}
	entry := entries[i]
	if entry.Err != nil {
		return nil, entry.Err
	}
	c.config = entry.Config
	c.Cluster, err = cluster.New(specOf(entry), options)
	return c, err
}

func specOf(entry fleet.Entry) cluster.Spec {
	return cluster.Spec{Name: entry.Name, Config: entry.Config, UserName: entry.UserName}
}

// Refresh takes up the kubeconfig's new credential or CA. A kubeconfig that is broken changes nothing.
func (c *Cluster) Refresh() error {
	entries, _ := c.source.Load()
	i := slices.IndexFunc(entries, func(e fleet.Entry) bool { return e.Name == c.Name() })
	if i < 0 || entries[i].Config == nil || entries[i].Config == c.config {
		return nil
	}
	sameServer, err := c.Update(specOf(entries[i]))
	if err != nil {
		return err
	}
	if !sameServer {
		return fmt.Errorf("cluster Secrets are read from %s until a restart, though context %q has another server now",
			c.Server(), c.Name())
	}
	c.config = entries[i].Config
	return nil
}
