package clustersecret

import (
	"errors"
	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
)

const clusterNameLabel = "cluster.x-k8s.io/cluster-name"

// ClusterAPI is the format of Cluster API's NAME-kubeconfig Secrets.
var ClusterAPI = Format{
	Owner:         "Cluster API",
	labelSelector: clusterNameLabel,
	fieldSelector: "type=cluster.x-k8s.io/secret",
	Name:          clusterAPIName,
	Access:        clusterAPIAccess,
}

// clusterAPIName passes over a cluster's other Secrets, such as its CA's key, which have the same type and label.
func clusterAPIName(s *Secret) string {
	name := s.Labels[clusterNameLabel]
	if s.Name != name+"-kubeconfig" {
		return ""
	}
	return name
}

func clusterAPIAccess(s *Secret) (Access, error) {
	config, err := clientcmd.Load(s.Data["value"])
	if err != nil { // its text may quote the Secret
		return Access{}, errors.New(`its "value" is not a kubeconfig`)
	}
	current := config.CurrentContext
	if current == "" && len(config.Contexts) == 1 {
		current = slices.Collect(maps.Keys(config.Contexts))[0]
	}
	context := config.Contexts[current]
	if context == nil {
		return Access{}, errors.New(`its "value" is not a kubeconfig with a current context`)
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	if cluster == nil {
		return Access{}, errors.New("its kubeconfig does not define the current context's cluster")
	}
	access := Access{Cluster: *cluster}
	if user == nil && context.AuthInfo != "" {
		return access, errors.New("its kubeconfig does not define the current context's user")
	}
	if user != nil {
		access.User = *user
	}
	return access, nil
}
