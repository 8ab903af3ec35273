package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/watchproxy/watchproxy/internal/debounce"
	"github.com/watchproxy/watchproxy/settings"
)

// CommandLine holds the flags. Commands add the ones that they take, and call Resolve once they are parsed.
type CommandLine struct {
	given    *Options
	all      *pflag.FlagSet
	readings debounce.Content
}

// NewCommandLine returns the flags, with their defaults.
func NewCommandLine() *CommandLine {
	given := defaults()
	return &CommandLine{given: given, all: given.flags()}
}

// Shared returns the flags of every command.
func (c *CommandLine) Shared() *pflag.FlagSet { return c.Pick(names(defaults().sharedFlags())...) }

// All returns every flag.
func (c *CommandLine) All() *pflag.FlagSet { return c.all }

// Pick returns the flags with these names.
func (c *CommandLine) Pick(names ...string) *pflag.FlagSet {
	set := newFlagSet()
	for _, name := range names {
		set.AddFlag(c.all.Lookup(name))
	}
	return set
}

// Resolve reads the config file, if there is one. The command line wins over a cluster's
// entry in the file, which wins over the file's top level.
func (c *CommandLine) Resolve() (*Options, error) {
	var content file
	if path := c.given.ConfigFile; path != "" {
		var err error
		if content, err = readFile(path, &c.readings); err != nil {
			return nil, fmt.Errorf("config file %s: %w", path, err)
		}
	}
	given := c.layer()
	if len(c.given.Contexts) > 0 || c.given.AllContexts {
		// The two keys make one choice.
		delete(content.top, "context")
		delete(content.top, "all-contexts")
	}
	o := defaults()
	o.clusters, o.Views = map[string]settings.Cluster{}, content.views
	o.endpointsGiven = given[endpointKey] != nil
	errs := []error{apply(o.flags(), content.top, given)}
	for name, own := range content.clusters {
		cluster := settings.DefaultCluster()
		errs = append(errs, apply(clusterFlags(&cluster), content.top, own, given))
		o.clusters[name] = cluster
		if own[endpointKey] != nil {
			var endpoints []string
			errs = append(errs, apply(endpointFlag(&endpoints), own))
			o.endpoints[name] = endpoints
		}
	}
	if err := errors.Join(append(errs, o.checkTogether())...); err != nil {
		return nil, err
	}
	if limit := MemoryLimit(); limit > 0 {
		o.Proxy = o.Proxy.WithRestForRequests(limit)
	}
	return o, nil
}

// Reload is Resolve for a running proxy. It also names the keys that now differ from those
// that the proxy started with, and take effect only at a restart.
func (c *CommandLine) Reload(started *Options) (o *Options, needRestart []string, err error) {
	if o, err = c.Resolve(); err != nil {
		return nil, nil, err
	}
	before := started.flags()
	o.flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Equal(values(flag), values(before.Lookup(flag.Name))) && !reloads(flag.Name) {
			needRestart = append(needRestart, flag.Name)
		}
	})
	return o, needRestart, nil
}

var perCluster = names(entryFlags())

func reloads(name string) bool {
	return slices.Contains(perCluster, name) ||
		slices.Contains([]string{"kubeconfig", "kubeconfig-dir", "context", "all-contexts", "default-cluster"}, name)
}

func (c *CommandLine) layer() layer {
	given := layer{}
	c.all.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			given[flag.Name] = values(flag)
		}
	})
	return given
}

// values returns what would set another flag to the same.
func values(flag *pflag.Flag) []string {
	if l, ok := flag.Value.(*list); ok && len(*l.target) > 0 {
		return *l.target
	}
	return []string{flag.Value.String()}
}

func names(set *pflag.FlagSet) []string {
	var all []string
	set.VisitAll(func(flag *pflag.Flag) { all = append(all, flag.Name) })
	return all
}
