// Package clientconfig writes what a consumer needs to reach the proxy: a kubeconfig, or a Secret for Argo CD or Flux.
package clientconfig

import (
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/apipath"
)

// Target is one cluster behind the proxy, and the credential for it.
type Target struct {
	Name string
	// Endpoint has the URL and the CA.
	Endpoint clientcmdapi.Cluster
	User     clientcmdapi.AuthInfo
	// Namespace is the context's default namespace.
	Namespace string
	// ContextExtensions are those of the context. The cluster and the user hold their own.
	ContextExtensions map[string]runtime.Object
}

// Kubeconfig returns a kubeconfig with a context for each target. The first is the current one.
func Kubeconfig(targets ...Target) ([]byte, error) {
	config := clientcmdapi.NewConfig()
	for _, t := range targets {
		config.Clusters[t.Name] = &t.Endpoint
		config.AuthInfos[t.Name] = &t.User
		config.Contexts[t.Name] = &clientcmdapi.Context{
			Cluster: t.Name, AuthInfo: t.Name, Namespace: t.Namespace, Extensions: t.ContextExtensions,
		}
		config.CurrentContext = cmp.Or(config.CurrentContext, t.Name)
	}
	return clientcmd.Write(*config)
}

// Leads says whether an entry is to be a kubeconfig's current context: the default cluster,
// or else the user's own current context.
func Leads(entry fleet.Entry, defaultCluster string) bool {
	return entry.Name == defaultCluster || defaultCluster == "" && entry.Current
}

// ClusterURL returns where a proxy serves a cluster.
func ClusterURL(proxyURL, name string) string {
	return strings.TrimRight(proxyURL, "/") + apipath.ClusterRoot(name)
}

// checkProxyURL says why a URL can't be a proxy's, if it can't.
func checkProxyURL(proxyURL string) error {
	u, err := url.Parse(proxyURL)
	switch {
	case err != nil || u.Scheme != "https" || u.Hostname() == "",
		u.User != nil || strings.ContainsAny(proxyURL, "?#"):
		return errors.New("want https://HOST[:PORT][/PATH], since clients send a token only over TLS")
	case u.Port() == "0":
		return errors.New("port 0 is no address; give the one that the proxy logged")
	case strings.Contains(u.Path+"/", apipath.ClustersRoot):
		return fmt.Errorf("leave out %sNAME, which is added for each cluster", apipath.ClustersRoot)
	}
	return nil
}

// LocalAddress returns where a program on the same host reaches a listen address.
func LocalAddress(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// ReadCA returns the certificates in a PEM file, and nothing else: a key beside them must not reach consumers.
func ReadCA(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("tls-ca-file: %w", err)
	}
	certificates, err := cert.ParseCertsPEM(content)
	if err != nil {
		return nil, fmt.Errorf("tls-ca-file %s: %w", path, err)
	}
	var bundle []byte
	for _, certificate := range certificates {
		bundle = append(
			bundle,
			pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: certificate.Raw})...)
	}
	return bundle, nil
}
