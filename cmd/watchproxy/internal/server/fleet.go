package server

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/proxy"
)

// fleet keeps the proxy's clusters in step with the files that name them. One goroutine uses it at a time.
type fleet struct {
	process Process
	api     *listener
	loader  *cluster.Loader

	// options are the last good ones; only their choice of clusters and per-cluster settings are read.
	options *config.Options
	entries []cluster.Entry
	open    map[string]*cluster.Cluster
	// members and root are what the proxy was last given.
	members []proxy.Member
	root    string
	// lastRoot is the latest cluster that has been at the root.
	lastRoot string
}

func loadFleet(process Process, api *listener) (*fleet, error) {
	o := process.Options
	f := &fleet{process: process, api: api, loader: cluster.NewLoader(o.Sources()), options: o}
	// With entries, an error is about one file of several: the rest are served, and the first reload logs it.
	if err := f.load(); err != nil && len(f.entries) == 0 {
		return nil, err
	}
	if len(f.entries) == 1 && o.KubeconfigDir == "" && f.entries[0].Err != nil {
		return nil, fmt.Errorf("cluster %q: %w", f.entries[0].Name, f.entries[0].Err)
	}
	return f, o.CheckServed(f.names())
}

func (f *fleet) load() (err error) {
	f.loader.SetSources(f.options.Sources())
	f.entries, err = f.loader.Load()
	for i, entry := range f.entries {
		if entry.Err == nil && f.api.isAt(entry.Config.Host) {
			f.entries[i].Config, f.entries[i].Err = nil, &diagnosis.Problem{
				Kind:  diagnosis.Loop,
				Cause: fmt.Sprintf("its server is this proxy's own address, %s", f.api.Addr()),
				Cure:  "Give the proxy a kubeconfig that points at the cluster itself.",
			}
		}
	}
	return err
}

func (f *fleet) names() []string {
	var names []string
	for _, entry := range f.entries {
		names = append(names, entry.Name)
	}
	return names
}

// atRoot keeps the root from passing to another cluster unasked: its consumers would write to the wrong one.
func (f *fleet) atRoot() string {
	root := f.options.AtRoot(f.names())
	if f.options.DefaultCluster == "" && f.lastRoot != "" && root != f.lastRoot {
		return ""
	}
	return root
}

// apply hands the entries to the proxy. A cluster whose server is unchanged keeps its connections and streams.
func (f *fleet) apply(p *proxy.Proxy) error {
	var members []proxy.Member
	var errs []error
	open := map[string]*cluster.Cluster{}
	for _, entry := range f.entries {
		member := proxy.Member{Name: entry.Name, Settings: f.options.Cluster(entry.Name)}
		c, err := f.connect(entry)
		if c == nil {
			member.Err = err
		} else {
			member.Cluster, open[entry.Name] = c, c
			errs = append(errs, err)
		}
		members = append(members, member)
	}
	if root := f.atRoot(); root != f.root || !slices.EqualFunc(members, f.members, sameMember) {
		p.SetClusters(members, root)
		f.logChanges(members, root)
		f.members, f.root, f.lastRoot = members, root, cmp.Or(root, f.lastRoot)
	}
	maps.DeleteFunc(f.open, func(name string, c *cluster.Cluster) bool { return open[name] == c })
	f.close()
	f.open = open
	return errors.Join(errs...)
}

func (f *fleet) logChanges(members []proxy.Member, root string) {
	if f.open == nil {
		return // the start has a line of its own
	}
	logMissing := func(from, others []proxy.Member, message string) {
		for _, m := range from {
			if !slices.ContainsFunc(others, func(other proxy.Member) bool { return other.Name == m.Name }) {
				f.process.Log.Info().Str("cluster", m.Name).Msg(message)
			}
		}
	}
	logMissing(members, f.members, "cluster added")
	logMissing(f.members, members, "cluster removed")
	if root == "" && f.root != "" {
		f.process.Log.Warn().Str("cluster", f.root).Msg(`no longer served at "/"; default-cluster chooses the cluster that is`)
	}
}

func sameMember(a, b proxy.Member) bool {
	return a.Name == b.Name && a.Cluster == b.Cluster && fmt.Sprint(a.Err) == fmt.Sprint(b.Err) && reflect.DeepEqual(a.Settings, b.Settings)
}

// connect returns both a cluster and an error if the cluster goes on with its last good credential.
func (f *fleet) connect(entry cluster.Entry) (*cluster.Cluster, error) {
	if entry.Err != nil {
		return nil, entry.Err
	}
	if c := f.open[entry.Name]; c != nil {
		if sameServer, err := c.Update(entry); sameServer {
			return c, err
		}
	}
	return cluster.New(entry, f.process.Options.ClusterOptions(f.process.Version, f.log(entry.Name)))
}

func (f *fleet) log(name string) zerolog.Logger {
	return f.process.Log.With().Str("cluster", name).Logger()
}

func (f *fleet) close() {
	for _, c := range f.open {
		c.Close()
	}
}
