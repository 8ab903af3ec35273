package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/rs/zerolog"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/proxy"
	"github.com/watchproxy/watchproxy/settings"
)

// Options say how a Reconciler serves its clusters. The zero Options means the defaults.
type Options struct {
	// DefaultCluster is also served at "/". Without it a cluster is there only while no other has been known:
	// kubectl up to 1.33 drops the server's path with --raw, and would write to the wrong one.
	DefaultCluster string
	// Settings returns a cluster's settings. Nil means settings.DefaultCluster for all.
	Settings func(name string) settings.Cluster
	// Endpoints returns a cluster's cluster.Spec.Endpoints. Nil means none.
	Endpoints func(name string) []string
	// Cluster tunes each cluster that is opened from now on. Its Log is replaced by the one below.
	Cluster cluster.Options
	// Log is told when clusters come and go. The zero Logger discards that.
	Log zerolog.Logger
}

// Target is what a Reconciler keeps in step. A *proxy.Proxy is one.
type Target interface {
	SetClusters(members []proxy.Member, atRoot string)
}

// Reconciler keeps a proxy's clusters in step with some sources. It starts no goroutine: its owner calls
// Refresh and then Apply, as often as changes should be noticed. It is not safe for concurrent use.
type Reconciler struct {
	options Options
	names   names
	entries []Entry

	// open is nil until the first Apply.
	open map[string]openCluster
	// members and root are what the target was last given.
	members []proxy.Member
	root    string
	// credentials says which of those clusters had one then, since that decides how they are served.
	credentials map[string]bool
	// sole is the first cluster that was known, and hasKnownOthers is set once another has been.
	sole           Entry
	hasKnownOthers bool
}

// openCluster is a cluster, and the config that it has in force.
type openCluster struct {
	cluster   *cluster.Cluster
	config    *rest.Config
	endpoints []string
}

// NewReconciler reads nothing yet. Where two sources want a name that is not served, the earlier one gets it.
func NewReconciler(options Options, sources ...Source) *Reconciler {
	return &Reconciler{options: options, names: names{sources: sources}}
}

// SetOptions changes the options for the next Apply.
func (r *Reconciler) SetOptions(options Options) { r.options = options }

// Refresh reads the sources. Its error names what is wrong with them; whatever they did list can be applied.
func (r *Reconciler) Refresh() error {
	var err error
	r.entries, err = r.names.load()
	for _, e := range r.entries {
		if r.sole.Name == "" {
			r.sole = e
		}
		isOther := e.Name != r.sole.Name && !sameCluster(e, r.sole)
		r.hasKnownOthers = r.hasKnownOthers || isOther || e.hasNeighbours || e.secretName != ""
	}
	return err
}

// Entries returns the clusters that the last Refresh found, sorted by name.
func (r *Reconciler) Entries() []Entry { return slices.Clone(r.entries) }

// AtRoot names the entry that Apply also serves at "/". It is empty if there is none.
func (r *Reconciler) AtRoot() string {
	chosen := r.options.DefaultCluster
	// A second source may have more at any time.
	if chosen == "" && len(r.entries) == 1 && !r.hasKnownOthers && len(r.names.sources) == 1 {
		chosen = r.sole.Name
	}
	if !slices.ContainsFunc(r.entries, func(e Entry) bool { return e.Name == chosen }) {
		return ""
	}
	return chosen
}

// Apply has the target serve the entries, and closes the clusters that it no longer serves. The target must be
// the same each time. The error names clusters that go on with their last good credential or endpoints.
func (r *Reconciler) Apply(target Target) error {
	var members []proxy.Member
	var errs []error
	open, credentials := map[string]openCluster{}, map[string]bool{}
	for _, entry := range r.entries {
		member := proxy.Member{Name: entry.Name, Settings: r.settings(entry.Name)}
		opened, err := r.connect(entry)
		if opened.cluster == nil {
			member.Err = err
		} else {
			member.Cluster, open[entry.Name] = opened.cluster, opened
			credentials[entry.Name] = opened.cluster.HasCredential()
			errs = append(errs, err)
		}
		members = append(members, member)
	}
	root := r.AtRoot()
	if root != r.root || !slices.EqualFunc(members, r.members, sameMember) || !maps.Equal(credentials, r.credentials) {
		target.SetClusters(members, root)
		r.logChanges(members, root)
		r.warnOfDefault(members, root)
		r.members, r.root, r.credentials = members, root, credentials
	}
	r.replaceOpen(open)
	return errors.Join(errs...)
}

// Close closes every cluster. Close the proxy first.
func (r *Reconciler) Close() { r.replaceOpen(nil) }

func (r *Reconciler) replaceOpen(open map[string]openCluster) {
	for name, old := range r.open {
		if open[name].cluster != old.cluster {
			old.cluster.Close()
		}
	}
	r.open = open
}

func (r *Reconciler) settings(name string) settings.Cluster {
	if r.options.Settings == nil {
		return settings.DefaultCluster()
	}
	return r.options.Settings(name)
}

// connect returns both a cluster and an error if the cluster goes on with its last good credential or endpoints.
func (r *Reconciler) connect(entry Entry) (openCluster, error) {
	if entry.Err != nil {
		return openCluster{}, entry.Err
	}
	spec := entry.Spec()
	if r.options.Endpoints != nil {
		spec.Endpoints = r.options.Endpoints(entry.Name)
	}
	if old, isOpen := r.open[entry.Name]; isOpen {
		kept, isKept, err := old.update(spec)
		if isKept && err != nil {
			return kept, fmt.Errorf("cluster %q: %w", entry.Name, err)
		}
		if isKept {
			return kept, nil
		}
	}
	options := r.options.Cluster
	options.Log = r.options.Log.With().Str("cluster", entry.Name).Logger()
	c, err := cluster.New(spec, options)
	return openCluster{c, entry.Config, spec.Endpoints}, err
}

// update reports false if the spec needs a new cluster. An error is about a part that keeps its last good state.
func (o openCluster) update(spec cluster.Spec) (_ openCluster, isKept bool, _ error) {
	var badEndpoints error
	if !slices.Equal(o.endpoints, spec.Endpoints) {
		badEndpoints = spec.Validate()
		if badEndpoints == nil {
			return o, false, nil
		}
		spec.Endpoints = o.endpoints
	}
	if o.config == spec.Config {
		return o, true, badEndpoints
	}
	sameServer, err := o.cluster.Update(spec)
	if err == nil {
		o.config = spec.Config
	}
	return o, sameServer, cmp.Or(err, badEndpoints)
}

func sameMember(a, b proxy.Member) bool {
	return a.Name == b.Name && a.Cluster == b.Cluster &&
		fmt.Sprint(a.Err) == fmt.Sprint(b.Err) && reflect.DeepEqual(a.Settings, b.Settings)
}

func (r *Reconciler) logChanges(members []proxy.Member, root string) {
	if r.open == nil {
		return // the clusters at the start are no change
	}
	log := r.options.Log
	logMissing := func(from, others []proxy.Member, message string) {
		for _, m := range from {
			if !slices.ContainsFunc(others, func(other proxy.Member) bool { return other.Name == m.Name }) {
				log.Info().Str("cluster", m.Name).Msg(message)
			}
		}
	}
	logMissing(members, r.members, "cluster added")
	logMissing(r.members, members, "cluster removed")
	if root == "" && r.root != "" {
		log.Warn().Str("cluster", r.root).Msg(`no longer served at "/"; default-cluster chooses the cluster that is`)
	}
}

// warnOfDefault speaks when a cluster comes to be at "/" beside others.
func (r *Reconciler) warnOfDefault(members []proxy.Member, root string) {
	known := root == r.root && len(r.members) > 1
	if root != "" && len(members) > 1 && !known {
		r.options.Log.Warn().Str("cluster", root).Msg(`default-cluster also gets the requests, writes and tokens ` +
			`of any client that drops another cluster's path, as kubectl up to 1.33 does with --raw`)
	}
}
