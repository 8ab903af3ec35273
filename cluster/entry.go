package cluster

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// inCluster is the name of the cluster that the proxy's pod runs in.
const inCluster = "in-cluster"

// Entry is one cluster to serve.
type Entry struct {
	Name string
	// Config is nil if Err is set.
	Config *rest.Config
	// Namespace is the context's; it may be empty.
	Namespace string
	// User is the context's kubeconfig user, with absolute paths, and UserName its name there.
	// It is empty, not nil, for a context that has none.
	User     *clientcmdapi.AuthInfo
	UserName string
	// Current marks the context that the kubeconfig had as its current one when it was first read.
	Current bool
	// Err says why the entry can't be used.
	Err error

	// origin tells apart entries that want the same name.
	origin string
	// server is as the kubeconfig has it, even if Err is set.
	server string
}

// newEntry makes an entry from a context that config has.
func newEntry(name string, config *clientcmdapi.Config, contextName string) Entry {
	context := config.Contexts[contextName]
	e := Entry{
		Name: name, Namespace: context.Namespace, User: clientcmdapi.NewAuthInfo(), UserName: context.AuthInfo,
		origin: fmt.Sprintf("context %q in %s", contextName, context.LocationOfOrigin),
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	if cluster == nil {
		return e.failed(fmt.Errorf("its cluster %q is not defined", context.Cluster))
	}
	e.server = cluster.Server
	if user != nil {
		e.User = user.DeepCopy() // clientcmd writes to it, and contexts may share it
	} else if context.AuthInfo != "" {
		return e.failed(fmt.Errorf("its user %q is not defined", context.AuthInfo))
	}
	if cluster.Server == "" {
		return e.failed(fmt.Errorf("its cluster %q has no server", context.Cluster))
	}
	alone := clientcmdapi.Config{
		Contexts:  map[string]*clientcmdapi.Context{contextName: context},
		Clusters:  map[string]*clientcmdapi.Cluster{context.Cluster: cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{context.AuthInfo: e.User},
	}
	var err error
	if e.Config, err = clientcmd.NewNonInteractiveClientConfig(alone, contextName, &clientcmd.ConfigOverrides{}, nil).ClientConfig(); err != nil {
		return e.failed(err)
	}
	return e.checked()
}

// inClusterEntry reports false outside a pod.
func inClusterEntry() (Entry, bool) {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" || os.Getenv("KUBERNETES_SERVICE_PORT") == "" {
		return Entry{}, false
	}
	e := Entry{Name: inCluster, User: clientcmdapi.NewAuthInfo(), origin: "the pod's service account"}
	var err error
	if e.Config, err = rest.InClusterConfig(); err != nil {
		return e.failed(err), true
	}
	e.server, e.User.TokenFile = e.Config.Host, e.Config.BearerTokenFile
	namespace, _ := os.ReadFile(strings.TrimSuffix(e.Config.BearerTokenFile, "token") + "namespace") // optional
	e.Namespace = cmp.Or(os.Getenv("POD_NAMESPACE"), strings.TrimSpace(string(namespace)))
	return e.checked(), true
}

// checked fails an entry that New would refuse.
func (e Entry) checked() Entry {
	_, p, err := e.parse()
	if err == nil {
		_, err = p.read(material{})
	}
	if err != nil {
		return e.failed(err)
	}
	return e
}

func (e Entry) failed(err error) Entry {
	e.Config, e.Err = nil, unusable(fmt.Errorf("%s can't be used: %w", e.origin, err))
	return e
}

func brokenEntry(name, origin string, err error) Entry {
	return Entry{Name: name, User: clientcmdapi.NewAuthInfo(), Err: unusable(err), origin: origin}
}
