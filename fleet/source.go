// Package fleet says which clusters there are, and keeps a proxy serving just those.
//
// A Source lists clusters, and a Reconciler applies what its sources list to a proxy.Proxy.
// A cluster whose server is unchanged keeps its connections and watches, whatever else changes.
// A bad entry is the fault of that cluster alone, and a name that is served never passes to a newcomer.
package fleet

import (
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

// Source is one place where clusters are found.
type Source interface {
	// Load returns every cluster that the source has now, in any order. It is called often, so it must
	// be cheap when nothing has changed, and must not wait for a network.
	//
	// A cluster that is left out stops being served. So a source that fails returns its last good entries
	// together with the error, for as long as the failure lasts. An error with no entries says that the
	// source has nothing to offer yet.
	Load() ([]Entry, error)
}

// Entry is one cluster to serve.
type Entry struct {
	Name string
	// Origin says where in its source the entry comes from, such as a file's path. It tells apart entries
	// that want the same name, so it must stay the same from one Load to the next.
	Origin string
	// Config is nil if Err is set. It must never be changed: a source makes a new one when the cluster
	// changes, and returns the same pointer while it does not.
	Config *rest.Config
	// Err says why the entry can't be used. The cluster then answers 503, with that cause.
	Err error

	// The rest is optional, and describes the kubeconfig context that the entry comes from.

	Namespace string
	// User is the context's user, with absolute paths, and UserName is its name in the kubeconfig.
	User     clientcmdapi.AuthInfo
	UserName string
	// Cluster and Context are the kubeconfig's own entries. They must never be changed.
	Cluster clientcmdapi.Cluster
	Context clientcmdapi.Context
	// Current marks the context that the kubeconfig had as its current one when it was first read.
	Current bool

	// Secret is for the watchproxy command. It is nil unless the entry is of ClusterSecrets.
	Secret *clustersecret.State

	// secretName is set for a cluster from a Secret. It is the name to fall back on.
	secretName string
	// hasNeighbours is set if its kubeconfig has other clusters, whether or not they are served.
	hasNeighbours bool
}

// Spec returns the way to the entry's cluster. Its Config is nil if Err is set.
func (e Entry) Spec() cluster.Spec {
	return cluster.Spec{Name: e.Name, Config: e.Config, UserName: e.UserName, Secret: e.secretName}
}
