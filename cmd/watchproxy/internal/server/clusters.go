package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/settings"
)

// clusters is the fleet as the options describe it. One goroutine uses it at a time.
type clusters struct {
	*fleet.Reconciler
	kubeconfigs *fleet.Kubeconfigs
	files       lastLoad
	// secrets is nil without --cluster-secrets.
	secrets *clusterSecrets
	// fixed is the part of the reconciler's options that only a restart changes.
	fixed fleet.Options
	// options are the last good ones; only their choice of clusters and per-cluster settings are read.
	options *config.Options
	// sole is the first cluster that was served alone. --endpoint never passes from it to another.
	sole string
}

// loadClusters reads the sources for the first time, and fails if the proxy should not start.
func loadClusters(ctx context.Context, o *config.Options, fixed fleet.Options, own listeners) (*clusters, error) {
	c := &clusters{kubeconfigs: fleet.NewKubeconfigs(o.Kubeconfigs()), fixed: fixed}
	sources := []fleet.Source{withoutLoops{&c.files, own}}
	if len(o.ClusterSecrets) > 0 {
		var err error
		c.secrets, err = openClusterSecrets(ctx, o, fixed.Cluster)
		if err != nil {
			return nil, err
		}
		sources = append(sources, withoutLoops{c.secrets, own})
	}
	c.Reconciler = fleet.NewReconciler(fixed, sources...)
	c.configure(o)
	err := c.refresh()
	if err := o.CheckSole(c.names(), c.sole); err != nil {
		return nil, err
	}
	if c.secrets != nil {
		return c, nil // any cluster may be yet to come, and the first reload logs what is wrong
	}
	entries := c.Entries()
	// With entries, an error is about one file of several: the rest are served, and the first reload logs it.
	if err != nil && len(entries) == 0 {
		return nil, err
	}
	if o.KubeconfigDir != "" {
		return c, nil // one Secret that is not mounted yet must not hold up the other clusters
	}
	if len(entries) == 1 {
		if err := c.checkEntry(entries[0]); err != nil {
			return nil, fmt.Errorf("cluster %q: %w", entries[0].Name, err)
		}
	}
	return c, o.CheckServed(c.names())
}

// checkEntry returns why an entry can't be served, with its endpoints if it has any.
func (c *clusters) checkEntry(entry fleet.Entry) error {
	if entry.Err != nil {
		return entry.Err
	}
	spec := entry.Spec()
	spec.Endpoints = c.options.Endpoints(entry.Name, c.sole)
	return spec.Validate()
}

// refresh reads the files again, and also takes up a new credential for the cluster that holds the Secrets.
func (c *clusters) refresh() error {
	c.files.entries, c.files.err = c.kubeconfigs.Load()
	if c.secrets != nil {
		c.files.err = errors.Join(c.files.err, c.secrets.home.Refresh())
	}
	return c.refreshSecrets()
}

// refreshSecrets reads no file: one counts as whole once two readings agree, so those must be an interval apart.
func (c *clusters) refreshSecrets() error {
	err := c.Refresh()
	if names := c.names(); len(names) == 1 && (c.sole == "" || !c.options.HasSoleEndpoints()) {
		c.sole = names[0]
	}
	return err
}

// checkSettings returns an error if the options don't fit the clusters that are served.
func (c *clusters) checkSettings() error {
	return errors.Join(c.options.CheckServed(c.names()), c.options.CheckSole(c.names(), c.sole))
}

func (c *clusters) close() {
	c.Close()
	if c.secrets != nil {
		c.secrets.home.Close()
	}
}

func (c *clusters) configure(o *config.Options) {
	c.options = o
	c.kubeconfigs.SetOptions(o.Kubeconfigs())
	options := c.fixed
	options.DefaultCluster = o.DefaultCluster
	options.Settings = func(name string) settings.Cluster { return o.ClusterAmong(name, c.names()) }
	options.Endpoints = func(name string) []string { return o.Endpoints(name, c.sole) }
	c.SetOptions(options)
}

func (c *clusters) names() []string {
	var names []string
	for _, entry := range c.Entries() {
		names = append(names, entry.Name)
	}
	return names
}

// lastLoad is a source as it was when it was last read.
type lastLoad struct {
	entries []fleet.Entry
	err     error
}

func (l *lastLoad) Load() ([]fleet.Entry, error) { return l.entries, l.err }

// withoutLoops fails the entries of a source whose server, or whose forward proxy, is this proxy itself.
type withoutLoops struct {
	source fleet.Source
	own    listeners
}

func (w withoutLoops) Load() ([]fleet.Entry, error) {
	entries, err := w.source.Load()
	entries = slices.Clone(entries) // the source may keep them
	for i, entry := range entries {
		if cause := w.loopIn(entry.Config); cause != "" {
			entries[i].Config, entries[i].Err = nil, &diagnosis.Problem{
				Kind: diagnosis.Loop, Cause: cause, Cure: "Give the proxy a kubeconfig that points at the cluster itself.",
			}
		}
	}
	return entries, err
}

func (w withoutLoops) loopIn(config *rest.Config) (cause string) {
	if config == nil {
		return ""
	}
	if w.own.api.isAt(config.Host) {
		return fmt.Sprintf("its server is this proxy's own address, %s", w.own.api.Addr())
	}
	if config.Proxy == nil || w.own.connect == nil {
		return ""
	}
	through, _ := config.Proxy(&http.Request{URL: &url.URL{}}) // these sources' proxies are fixed URLs
	if through != nil && w.own.connect.isAt(through.String()) {
		return fmt.Sprintf("its forward proxy is this proxy's own address, %s", w.own.connect.Addr())
	}
	return ""
}
