package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// kubeconfigEntries returns the contexts that the sources ask for, but for those that are in others.
func (r *round) kubeconfigEntries(others []Entry) ([]Entry, error) {
	paths := []string{r.sources.Kubeconfig}
	if r.sources.Kubeconfig == "" {
		paths = clientcmd.NewDefaultClientConfigLoadingRules().Precedence
	}
	config, err := r.merge(paths)
	if err != nil {
		return nil, err
	}
	where := strings.Join(paths, ", ")
	names, err := r.wanted(config, where)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, name := range names {
		if config.Contexts[name] != nil {
			entries = append(entries, r.entry(name, config, name))
		} else if e, ok := r.inCluster(name); ok {
			entries = append(entries, e)
		} else if !slices.ContainsFunc(others, func(e Entry) bool { return e.Name == name }) {
			missing := fmt.Errorf("there is no context %q in %s%s", name, where, knownContexts(config))
			if !r.loaded {
				return nil, missing
			}
			entries = append(entries, brokenEntry(name, "a missing context", missing))
		}
	}
	return entries, nil
}

// merge follows kubectl: the first file to set a name wins, and one from $KUBECONFIG may be missing.
func (r *round) merge(paths []string) (*clientcmdapi.Config, error) {
	merged := clientcmdapi.NewConfig()
	for _, path := range slices.Backward(paths) {
		f := r.file(path)
		if f.config == nil && r.sources.Kubeconfig == "" && errors.Is(f.err, fs.ErrNotExist) {
			continue
		}
		if f.config == nil {
			return nil, f.err
		}
		r.report(f.err)
		maps.Copy(merged.Clusters, f.config.Clusters)
		maps.Copy(merged.AuthInfos, f.config.AuthInfos)
		maps.Copy(merged.Contexts, f.config.Contexts)
		merged.CurrentContext = cmp.Or(f.config.CurrentContext, merged.CurrentContext)
	}
	return merged, nil
}

func (r *round) wanted(config *clientcmdapi.Config, where string) ([]string, error) {
	r.current = cmp.Or(r.current, config.CurrentContext)
	names := slices.Clone(r.sources.Contexts)
	if r.sources.AllContexts {
		names = slices.AppendSeq(names, maps.Keys(config.Contexts))
	}
	if len(names) > 0 {
		slices.Sort(names)
		return slices.Compact(names), nil
	}
	if r.pinned = cmp.Or(r.pinned, config.CurrentContext); r.pinned != "" && (!r.sources.AllContexts || r.pinned == inCluster) {
		return []string{r.pinned}, nil
	}
	if len(config.Contexts) > 0 {
		return nil, fmt.Errorf("no current-context is set in %s%s: choose with --context or --all-contexts", where, knownContexts(config))
	}
	if r.sources.AllContexts && (r.loaded || r.sources.Dir != "") {
		return nil, nil
	}
	if r.sources.Kubeconfig != "" {
		return nil, fmt.Errorf("kubeconfig %s has no context", where)
	}
	if _, ok := inClusterEntry(); !ok {
		return nil, fmt.Errorf("found no kubeconfig with a context at %s, and this is not a pod: name one with --kubeconfig", where)
	}
	r.pinned = inCluster
	return []string{inCluster}, nil
}

func (r *round) inCluster(name string) (Entry, bool) {
	if name != inCluster {
		return Entry{}, false
	}
	if last, ok := r.served[name]; ok && last.Err == nil && last.UserName == "" && last.User.TokenFile != "" {
		return last, true // the Cluster follows its files
	}
	return inClusterEntry()
}

func knownContexts(config *clientcmdapi.Config) string {
	const shown = 8
	names := slices.Sorted(maps.Keys(config.Contexts))
	switch {
	case len(names) == 0:
		return ""
	case len(names) > shown:
		return fmt.Sprintf(" (it has %q and %d more)", names[:shown], len(names)-shown)
	}
	return fmt.Sprintf(" (it has %q)", names)
}
