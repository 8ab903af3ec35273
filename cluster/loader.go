package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Sources says where the clusters are found.
type Sources struct {
	// Kubeconfig is a file. Without it kubectl's rules hold, and then the pod's service account.
	Kubeconfig string
	// Dir holds kubeconfigs, each a file or a mounted Secret's folder, and all of them are served.
	// With Dir and nothing else set, no other kubeconfig is read.
	Dir string
	// Contexts and AllContexts choose from the kubeconfig; the default is its current context.
	Contexts    []string
	AllContexts bool
}

// Loader reads the sources, again and again. It is not safe for concurrent use.
type Loader struct {
	sources Sources
	loaded  bool
	// pinned is the context that was current at the start: `kubectl config use-context`
	// must not turn a running proxy to another cluster.
	pinned string
	// current is the same context, also when others are chosen. It only marks its entry.
	current string
	files   map[string]*file
	built   map[recipe]Entry
	served  map[string]Entry
}

// recipe is all that an entry is made from. Parsed kubeconfigs never change, so equal pointers mean equal content.
type recipe struct {
	name    string
	context *clientcmdapi.Context
	cluster *clientcmdapi.Cluster
	user    *clientcmdapi.AuthInfo
}

// NewLoader reads nothing yet.
func NewLoader(sources Sources) *Loader { return &Loader{sources: sources} }

// SetSources changes what the next Load reads. Last good states and the pinned context carry over.
func (l *Loader) SetSources(sources Sources) {
	if sources.Kubeconfig != l.sources.Kubeconfig {
		l.pinned, l.current = "", ""
	}
	l.sources = sources
}

// Load returns the clusters to serve, sorted by name. It is cheap when nothing has changed.
//
// Until it has succeeded once, an error comes with no entries, and means that the sources are wrong.
// From then on the entries are always the whole set to serve, and an error, repeated for as long
// as it holds, names what is broken and stays in its last good state.
func (l *Loader) Load() ([]Entry, error) {
	r := &round{Loader: l, nextFiles: map[string]*file{}, nextBuilt: map[recipe]Entry{}}
	entries, err := r.entries()
	if err != nil {
		// The files that this round did not get to keep their last good states.
		if l.loaded {
			maps.Copy(l.files, r.nextFiles)
		}
		return l.sorted(), unusable(err)
	}
	served := r.settle(entries)
	if !l.loaded && l.sources.Dir == "" && len(entries) == 1 && entries[0].Err != nil {
		return nil, entries[0].Err
	}
	l.loaded, l.files, l.built, l.served = true, r.nextFiles, r.nextBuilt, served
	if len(r.reports) > 0 {
		return l.sorted(), unusable(errors.Join(r.reports...))
	}
	return l.sorted(), nil
}

func (l *Loader) sorted() []Entry {
	return slices.SortedFunc(maps.Values(l.served), func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
}

// round is one Load. What it does not use is forgotten.
type round struct {
	*Loader
	nextFiles map[string]*file
	nextBuilt map[recipe]Entry
	reports   []error
}

func (r *round) entries() ([]Entry, error) {
	s := r.sources
	var entries []Entry
	if s.Dir != "" {
		var err error
		if entries, err = r.dirEntries(s.Dir); err != nil || s.Kubeconfig == "" && len(s.Contexts) == 0 && !s.AllContexts {
			return entries, err
		}
	}
	more, err := r.kubeconfigEntries(entries)
	return append(entries, more...), err
}

func (r *round) file(path string) *file {
	f := r.files[path]
	if f == nil {
		f = &file{path: path}
	}
	f.refresh()
	r.nextFiles[path] = f
	return f
}

// entry makes an entry, or reuses a good one: its Cluster follows the files that it names.
func (r *round) entry(name string, config *clientcmdapi.Config, contextName string) Entry {
	context := config.Contexts[contextName]
	key := recipe{name, context, config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]}
	e, ok := r.built[key]
	if !ok || e.Err != nil {
		e = newEntry(name, config, contextName)
	}
	r.nextBuilt[key] = e
	return e
}

func (r *round) report(err error) {
	if err != nil {
		r.reports = append(r.reports, fmt.Errorf("%w; its last good state stays in use", err))
	}
}

// settle gives each name to one entry.
func (r *round) settle(entries []Entry) map[string]Entry {
	claims := map[string][]Entry{}
	for _, e := range entries {
		claims[e.Name] = append(claims[e.Name], e)
	}
	served := make(map[string]Entry, len(claims))
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		last := r.served[name]
		e := r.choose(claims[name], last)
		// An entry that breaks stays as it was, unless it now means another server.
		if e.Err != nil && last.Config != nil && e.origin == last.origin && (e.server == "" || e.server == last.server) {
			r.report(e.Err)
			e = last
		}
		e.Current = name == r.current
		served[name] = e
	}
	return served
}

// choose never guesses between claims to one name: the one that is served keeps it, or nobody gets it.
func (r *round) choose(claims []Entry, last Entry) Entry {
	if len(claims) == 1 {
		return claims[0]
	}
	clash := fmt.Errorf("%s and %s both want the name %q: rename one", claims[0].origin, claims[1].origin, claims[0].Name)
	for _, e := range claims {
		if last.Config != nil && e.origin == last.origin {
			r.report(clash)
			return e
		}
	}
	return brokenEntry(claims[0].Name, "a clash of names", clash)
}
