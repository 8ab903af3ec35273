package fleet

import (
	"github.com/watchproxy/watchproxy/fleet/internal/files"
)

// KubeconfigOptions say which kubeconfigs to read. The zero value means kubectl's current context,
// or else the cluster that this pod runs in.
type KubeconfigOptions struct {
	// Kubeconfig is a file. Without it kubectl's rules hold.
	Kubeconfig string
	// Dir holds kubeconfigs, each a file or a mounted Secret's folder, and all of them are served.
	// With Dir and nothing else set, no other kubeconfig is read.
	Dir string
	// Contexts and AllContexts choose from the kubeconfig. The default is the context that was current
	// when it was first read.
	Contexts    []string
	AllContexts bool
}

// Kubeconfigs is the Source of kubeconfig files and folders. A file that is broken, empty or still changing
// keeps its last good state, so an edit takes effect at the second Load that sees it.
// It is not safe for concurrent use.
type Kubeconfigs struct{ source files.Source }

// NewKubeconfigs reads nothing yet.
func NewKubeconfigs(options KubeconfigOptions) *Kubeconfigs {
	k := &Kubeconfigs{}
	k.SetOptions(options)
	return k
}

// SetOptions changes what the next Load reads. Last good states carry over.
func (k *Kubeconfigs) SetOptions(options KubeconfigOptions) {
	k.source.SetOptions(files.Options(options))
}

// Load implements Source.
func (k *Kubeconfigs) Load() ([]Entry, error) {
	found, err := k.source.Load()
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{
			Name: e.Name, Origin: e.Origin, Config: e.Config, Err: e.Err,
			Namespace: e.Namespace, User: e.User, UserName: e.UserName,
			Cluster: e.Cluster, Context: e.Context, Current: e.Current, hasNeighbours: e.HasNeighbours,
		}
	}
	return entries, err
}
