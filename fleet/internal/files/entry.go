package files

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const (
	// inCluster is the name of the cluster that the proxy's pod runs in.
	inCluster       = "in-cluster"
	inClusterOrigin = "the pod's service account"
)

// Entry is one cluster that a file names. Its fields mean what those of fleet.Entry do.
type Entry struct {
	Name      string
	Origin    string
	Config    *rest.Config
	Err       error
	Namespace string
	User      clientcmdapi.AuthInfo
	UserName  string
	Cluster   clientcmdapi.Cluster
	Context   clientcmdapi.Context
	Current   bool
	// HasNeighbours is set if other clusters are known beside it, whether or not they are served.
	HasNeighbours bool
}

// kubeContext is all that an entry is made from. Parsed kubeconfigs never change, so equal pointers mean
// equal content. The cluster and the user are nil if the kubeconfig does not define them.
type kubeContext struct {
	name    string
	context *clientcmdapi.Context
	cluster *clientcmdapi.Cluster
	user    *clientcmdapi.AuthInfo
}

// contextIn looks up a context that config has.
func contextIn(config *clientcmdapi.Config, name string) kubeContext {
	context := config.Contexts[name]
	return kubeContext{name, context, config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]}
}

func (k kubeContext) String() string {
	return fmt.Sprintf("context %q in %s", k.name, k.context.LocationOfOrigin)
}

func (k kubeContext) server() string {
	if k.cluster == nil {
		return ""
	}
	return k.cluster.Server
}

func (k kubeContext) entry(name, origin string) Entry {
	e := Entry{Name: name, Origin: origin, Namespace: k.context.Namespace, UserName: k.context.AuthInfo}
	e.Context = *k.context
	if k.cluster != nil {
		e.Cluster = *k.cluster
	}
	if k.user != nil {
		e.User = *k.user.DeepCopy() // clientcmd writes to it, and contexts may share it
	}
	config, err := k.restConfig(&e.User)
	return e.with(config, err, k.String())
}

func (k kubeContext) restConfig(user *clientcmdapi.AuthInfo) (*rest.Config, error) {
	switch {
	case k.cluster == nil:
		return nil, fmt.Errorf("its cluster %q is not defined", k.context.Cluster)
	case k.user == nil && k.context.AuthInfo != "":
		return nil, fmt.Errorf("its user %q is not defined", k.context.AuthInfo)
	case k.cluster.Server == "":
		return nil, fmt.Errorf("its cluster %q has no server", k.context.Cluster)
	}
	alone := clientcmdapi.Config{
		Contexts:  map[string]*clientcmdapi.Context{k.name: k.context},
		Clusters:  map[string]*clientcmdapi.Cluster{k.context.Cluster: k.cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{k.context.AuthInfo: user},
	}
	return clientcmd.NewNonInteractiveClientConfig(alone, k.name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}

func inPod() bool {
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && os.Getenv("KUBERNETES_SERVICE_PORT") != ""
}

func inClusterEntry() Entry {
	e := Entry{Name: inCluster, Origin: inClusterOrigin}
	config, err := rest.InClusterConfig()
	if err == nil {
		e.User.TokenFile = config.BearerTokenFile
		namespace, _ := os.ReadFile(strings.TrimSuffix(config.BearerTokenFile, "token") + "namespace") // optional
		e.Namespace = cmp.Or(os.Getenv("POD_NAMESPACE"), strings.TrimSpace(string(namespace)))
	}
	return e.with(config, err, inClusterOrigin)
}

// with gives the entry its config if a cluster can be made from that, and otherwise an error about the subject.
func (e Entry) with(config *rest.Config, err error, subject string) Entry {
	if err == nil {
		err = cluster.Spec{Config: config}.Validate()
	}
	if err != nil {
		e.Err = diagnosis.BadKubeconfig(fmt.Errorf("%s can't be used: %w", subject, err))
		return e
	}
	e.Config = config
	return e
}

func brokenEntry(name, origin string, err error) Entry {
	return Entry{Name: name, Origin: origin, Err: diagnosis.BadKubeconfig(err)}
}
