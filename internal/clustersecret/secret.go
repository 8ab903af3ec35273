// Package clustersecret knows the Secrets in which Argo CD, Cluster API and Flux keep their clusters: how to list
// them, what they say, and how one is attached to the proxy and detached.
//
// Attaching only adds. Each field that it changes holds its own record of that, so an owner that writes a field anew
// leaves nothing stale behind. The package reads no file and runs no plugin, whatever a Secret says. No error quotes
// a credential.
package clustersecret

import (
	"context"
	"crypto/x509"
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

// Access is the way to a cluster, in a kubeconfig's terms. It is as the Secret's owner wrote it, and has not been vetted.
type Access struct {
	Cluster clientcmdapi.Cluster
	User    clientcmdapi.AuthInfo
	Added   Added
}

// HasTwoCredentials reports whether a client certificate comes with another credential. The proxy can carry only one.
func (a *Access) HasTwoCredentials() bool {
	return len(a.User.ClientCertificateData) > 0 && a.hasBearer()
}

// HasNoCredential reports whether the Secret's clients are anonymous.
func (a *Access) HasNoCredential() bool {
	return len(a.User.ClientCertificateData) == 0 && !a.hasBearer()
}

func (a *Access) hasBearer() bool {
	return a.User.Token+a.User.TokenFile+a.User.Username != "" || a.User.Exec != nil || a.User.AuthProvider != nil
}

// Added is what attaching has put into a Secret.
type Added struct {
	CAs []*x509.Certificate
	// ProxyURL and ServerName are as in Proxy. Tag is the user's name that the Secret's clients send there.
	ProxyURL, ServerName, Tag string
	// IsVersion1 is set for a Secret whose own values are in the Annotation.
	IsVersion1 bool
}

// Proxy is what to attach a Secret to.
type Proxy struct {
	CA []byte
	// URL is empty for a proxy that clients find by HTTPS_PROXY.
	URL string
	// ServerName is empty for one that makes a certificate for each cluster. Otherwise it is a name in its own.
	ServerName string
}

// Edit is a new value for one key of a Secret. It always goes with the removal of the Annotation.
type Edit struct {
	Key   string
	Value []byte
}

// Format is one way of keeping a cluster in a Secret.
type Format struct {
	// Command is the watchproxy command that attaches such Secrets, and Secrets is what messages call them.
	Command, Secrets string
	// Name returns the cluster's name.
	Name func(*Secret) string
	// Access returns the way to the cluster itself. With an error it still has the server, if the Secret names one.
	Access func(*Secret) (Access, error)
	// Attach takes the place of any earlier attachment.
	Attach func(*Secret, Proxy) (Edit, error)
	// Detach returns, byte for byte, what the Secret had before Attach, with any edits that were made since.
	Detach func(*Secret) (Edit, error)
}

// FormatOf returns nil for a Secret that holds no cluster.
func FormatOf(s *Secret) *Format {
	switch {
	case s.Labels[argoTypeLabel] == "cluster":
		return ArgoCD
	case IsClusterAPI(s), isKubeconfig(s):
		return Kubeconfig
	}
	return nil
}

// Query selects the Secrets that may hold a cluster or the Authority. Flux's have no label, so it can only leave out
// the types that are many or large.
func Query() url.Values {
	return url.Values{"fieldSelector": {"type!=helm.sh/release.v1,type!=kubernetes.io/tls," +
		"type!=kubernetes.io/service-account-token,type!=kubernetes.io/dockerconfigjson"}}
}

// Path is where a namespace's Secrets are.
func Path(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

// List reads the Secrets of a namespace that Query selects.
func List(ctx context.Context, client kube.Client, namespace string) ([]Secret, error) {
	return list(ctx, client, namespace, Query(), "application/json")
}

// ListMetadata is List without the Secrets' data. With a name, it reads only that one.
func ListMetadata(ctx context.Context, client kube.Client, namespace, name string) ([]Secret, error) {
	query := Query()
	if name != "" {
		query.Set("fieldSelector", "metadata.name="+name)
	}
	const accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
	return list(ctx, client, namespace, query, accept)
}

type secretList struct {
	Kind  string   `json:"kind"`
	Items []Secret `json:"items"`
}

func list(ctx context.Context, client kube.Client, namespace string, query url.Values, accept string) ([]Secret, error) {
	list, err := kube.JSON[secretList](client, kube.NewGet(ctx, Path(namespace), query, accept))
	if err == nil && list.Kind != "SecretList" && list.Kind != "PartialObjectMetadataList" {
		err = fmt.Errorf("%w: it is not a SecretList", wire.ErrMalformed) // a gateway's "{}" must not pass for no clusters
	}
	return list.Items, err
}
