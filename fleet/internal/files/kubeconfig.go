package files

import (
	"bytes"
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

// Options say which files to read. Their fields mean what those of fleet.KubeconfigOptions do.
type Options struct {
	Kubeconfig  string
	Dir         string
	Contexts    []string
	AllContexts bool
}

// chooser picks the contexts to serve from the kubeconfig that kubectl would read.
type chooser struct {
	Options
	// loaded is set after the first good reading. From then on a missing context is the fault of its entry alone.
	loaded bool
	// pinned is the context that was current at the start: `kubectl config use-context`
	// must not turn a running proxy to another cluster.
	pinned string
	// current is the same context, also when others are chosen. It only marks its entry.
	current string
}

// entries returns the chosen contexts. A name that the kubeconfig lacks may be among the folder's entries.
func (c *chooser) entries(p *pass, inDir []Entry) ([]Entry, error) {
	paths := []string{c.Kubeconfig}
	if c.Kubeconfig == "" {
		paths = clientcmd.NewDefaultClientConfigLoadingRules().Precedence
	}
	config, err := c.merge(p, paths)
	if err != nil {
		return nil, err
	}
	where := strings.Join(paths, ", ")
	names, err := c.choose(config, where)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, name := range names {
		switch {
		case config.Contexts[name] != nil:
			from := contextIn(config, name)
			entries = append(entries, p.entry(name, from.String(), from))
		case name == inCluster && inPod():
			entries = append(entries, p.podEntry())
		case !slices.ContainsFunc(inDir, func(e Entry) bool { return e.Name == name }):
			missing := fmt.Errorf("there is no context %q in %s%s", name, where, knownContexts(config))
			if !c.loaded {
				return nil, missing
			}
			entries = append(entries, brokenEntry(name, "a missing context", missing))
		}
	}
	for i := range entries {
		entries[i].HasNeighbours = hasOtherCluster(config, entries[i].Context.Cluster)
	}
	return entries, nil
}

// hasOtherCluster reports whether a context leads elsewhere than to the named cluster.
func hasOtherCluster(config *clientcmdapi.Config, name string) bool {
	own := config.Clusters[name]
	for _, context := range config.Contexts {
		other := config.Clusters[context.Cluster]
		isSame := other == own || own != nil && other != nil && other.Server == own.Server &&
			other.ProxyURL == own.ProxyURL && other.CertificateAuthority == own.CertificateAuthority &&
			bytes.Equal(other.CertificateAuthorityData, own.CertificateAuthorityData)
		if other != nil && !isSame {
			return true
		}
	}
	return false
}

// merge follows kubectl: the first file to set a name wins, and one from $KUBECONFIG may be missing.
func (c *chooser) merge(p *pass, paths []string) (*clientcmdapi.Config, error) {
	merged := clientcmdapi.NewConfig()
	for _, path := range slices.Backward(paths) {
		f := p.file(path)
		if f.config == nil && c.Kubeconfig == "" && errors.Is(f.err, fs.ErrNotExist) {
			continue
		}
		if f.config == nil {
			return nil, f.err
		}
		p.report(f.err)
		maps.Copy(merged.Clusters, f.config.Clusters)
		maps.Copy(merged.AuthInfos, f.config.AuthInfos)
		maps.Copy(merged.Contexts, f.config.Contexts)
		merged.CurrentContext = cmp.Or(f.config.CurrentContext, merged.CurrentContext)
	}
	return merged, nil
}

// choose returns the names that were asked for, or else the pinned context, or else the pod's own cluster.
func (c *chooser) choose(config *clientcmdapi.Config, where string) ([]string, error) {
	c.current = cmp.Or(c.current, config.CurrentContext)
	names := slices.Clone(c.Contexts)
	if c.AllContexts {
		names = slices.AppendSeq(names, maps.Keys(config.Contexts))
	}
	if len(names) > 0 {
		slices.Sort(names)
		return slices.Compact(names), nil
	}
	c.pinned = cmp.Or(c.pinned, config.CurrentContext)
	switch {
	case c.pinned != "" && (!c.AllContexts || c.pinned == inCluster):
		return []string{c.pinned}, nil
	case len(config.Contexts) > 0:
		return nil, fmt.Errorf("no current-context is set in %s%s: choose with --context or --all-contexts",
			where, knownContexts(config))
	case c.AllContexts && (c.loaded || c.Dir != ""):
		return nil, nil
	case c.Kubeconfig != "":
		return nil, fmt.Errorf("kubeconfig %s has no context", where)
	case !inPod():
		return nil, fmt.Errorf(
			"found no kubeconfig with a context at %s, and this is not a pod: name one with --kubeconfig", where)
	}
	c.pinned = inCluster
	return []string{inCluster}, nil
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
