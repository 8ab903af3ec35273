package server

import (
	"fmt"
	"slices"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// clusters is the fleet as the options describe it. One goroutine uses it at a time.
type clusters struct {
	*fleet.Reconciler
	kubeconfigs *fleet.Kubeconfigs
	// fixed is the part of the reconciler's options that only a restart changes.
	fixed fleet.Options
	// options are the last good ones; only their choice of clusters and per-cluster settings are read.
	options *config.Options
}

// loadClusters reads the sources for the first time, and fails if the proxy should not start.
func loadClusters(o *config.Options, fixed fleet.Options, api *listener) (*clusters, error) {
	c := &clusters{kubeconfigs: fleet.NewKubeconfigs(o.Kubeconfigs()), fixed: fixed}
	c.Reconciler = fleet.NewReconciler(fixed, withoutLoops{c.kubeconfigs, api})
	c.configure(o)
	err := c.Refresh()
	entries := c.Entries()
	// With entries, an error is about one file of several: the rest are served, and the first reload logs it.
	if err != nil && len(entries) == 0 {
		return nil, err
	}
	if len(entries) == 1 && o.KubeconfigDir == "" && entries[0].Err != nil {
		return nil, fmt.Errorf("cluster %q: %w", entries[0].Name, entries[0].Err)
	}
	return c, o.CheckServed(c.names())
}

func (c *clusters) configure(o *config.Options) {
	c.options = o
	c.kubeconfigs.SetOptions(o.Kubeconfigs())
	options := c.fixed
	options.DefaultCluster, options.Settings = o.DefaultCluster, o.Cluster
	c.SetOptions(options)
}

func (c *clusters) names() []string {
	var names []string
	for _, entry := range c.Entries() {
		names = append(names, entry.Name)
	}
	return names
}

// withoutLoops fails the entries of a source whose server is this proxy itself.
type withoutLoops struct {
	source fleet.Source
	api    *listener
}

func (w withoutLoops) Load() ([]fleet.Entry, error) {
	entries, err := w.source.Load()
	entries = slices.Clone(entries) // the source may keep them
	for i, entry := range entries {
		if entry.Config != nil && w.api.isAt(entry.Config.Host) {
			entries[i].Config, entries[i].Err = nil, &diagnosis.Problem{
				Kind:  diagnosis.Loop,
				Cause: fmt.Sprintf("its server is this proxy's own address, %s", w.api.Addr()),
				Cure:  "Give the proxy a kubeconfig that points at the cluster itself.",
			}
		}
	}
	return entries, err
}
