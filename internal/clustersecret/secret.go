// Package clustersecret knows the Secrets in which Argo CD and Cluster API keep their clusters: how to list them,
// what they say, and how one of Argo CD's is pointed at the proxy and back.
//
// It reads no file and runs no plugin, whatever a Secret says. No error quotes a credential.
package clustersecret

import (
	"context"
	"fmt"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Secret is the part of a Kubernetes Secret that says where a cluster is.
type Secret struct {
	metav1.ObjectMeta `json:"metadata"`

	Type string            `json:"type,omitempty"`
	Data map[string][]byte `json:"data,omitempty"`
}

func (s *Secret) String() string { return fmt.Sprintf("Secret %s/%s", s.Namespace, s.Name) }

// Access is the way to a cluster, in a kubeconfig's terms. It is as the Secret has it, and has not been vetted.
type Access struct {
	Cluster clientcmdapi.Cluster
	User    clientcmdapi.AuthInfo
}

// Format is one owner's way of keeping a cluster in a Secret.
type Format struct {
	// Owner is the program's name.
	Owner                        string
	labelSelector, fieldSelector string
	// Name returns the cluster's name, or "" for a Secret that the selectors match but that is not to be served.
	Name func(*Secret) string
	// Access returns the way to the cluster itself, also from a Secret that has been attached to a proxy.
	// With an error it still has the server, if the Secret names one.
	Access func(*Secret) (Access, error)
}

// Query selects the Secrets of this format.
func (f Format) Query() url.Values {
	query := url.Values{"labelSelector": {f.labelSelector}}
	if f.fieldSelector != "" {
		query.Set("fieldSelector", f.fieldSelector)
	}
	return query
}

// Path is where a namespace's Secrets are.
func Path(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

// List is the Secrets of one format in one namespace.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Secret `json:"items"`
}

// List reads a namespace's Secrets of this format.
func (f Format) List(ctx context.Context, client kube.Client, namespace string) (List, error) {
	list, err := kube.JSON[List](client, kube.NewGet(ctx, Path(namespace), f.Query(), "application/json"))
	if err == nil && list.Kind != "SecretList" { // a gateway's "{}" must not pass for no clusters
		err = fmt.Errorf("%w: it is not a SecretList", wire.ErrMalformed)
	}
	return list, err
}
