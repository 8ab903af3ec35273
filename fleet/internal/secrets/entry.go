package secrets

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Entry is the cluster of one Secret. Its first fields mean what those of fleet.Entry do.
type Entry struct {
	Name, Origin string
	Config       *rest.Config
	Err          error
	User         clientcmdapi.AuthInfo
	Cluster      clientcmdapi.Cluster

	// SecretName is NAMESPACE.SECRET, which no other Secret has.
	SecretName string
	Secret     clustersecret.State
	// needsChoice is set for a kubeconfig that nothing marks as a cluster's. It is served once `flux attach` was run.
	needsChoice bool
	// fault is what is wrong with a cluster that is served all the same.
	fault error
}

// newEntry reads a Secret. last is its entry until now, or the zero Entry.
func newEntry(s *clustersecret.Secret, format *clustersecret.Format, policy Policy, last Entry) Entry {
	e := Entry{Name: format.Name(s), Origin: s.String(), SecretName: s.Namespace + "." + s.Name}
	// Argo CD names a cluster after its URL if it is given no name. Such a cluster must still be reached at that URL.
	if !isUsableName(e.Name) {
		e.Name = e.SecretName
	}
	access, err := format.Access(s)
	e.Secret = clustersecret.StateOf(s, format, access)
	e.needsChoice = format == clustersecret.Kubeconfig && !clustersecret.IsClusterAPI(s)
	if err == nil {
		e.Config, err = anonymousConfig(&access.Cluster)
	}
	if err != nil {
		// Consumers must not go on reaching a server that the Secret no longer means.
		server := access.Cluster.Server
		if last.Config != nil && (server == "" || server == last.Config.Host) {
			last.fault = problem("%s can't be used: %w; its last good state stays in use", s, err)
			last.Secret.Version = s.ResourceVersion
			return last
		}
		e.Config, e.Err = nil, problem("%s can't be used: %w", s, err)
		return e
	}
	e.Cluster = access.Cluster
	config, err := withCredential(e.Config, &access, policy)
	if err != nil {
		e.fault = problem("cluster %q is served only on its consumers' own credentials, with no cache, "+
			"because that of %s can't be used: %w", e.Name, s, err)
		return e
	}
	e.Config, e.User = config, access.User
	return e
}

func problem(format string, args ...any) error {
	return &diagnosis.Problem{
		Kind:  diagnosis.Kubeconfig,
		Cause: diagnosis.BadKubeconfig(fmt.Errorf(format, args...)).Error(),
		Cure:  "Mend the Secret; watchproxy reads it again with no restart.",
	}
}

// maxNameBytes is the limit of a Kubernetes object's name. A cluster's name is in every metric.
const maxNameBytes = 253

func isUsableName(name string) bool {
	cleanedAway := func(segment string) bool { return segment == "" || segment == "." || segment == ".." }
	return len(name) <= maxNameBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl) &&
		!slices.ContainsFunc(strings.Split(name, "/"), cleanedAway)
}

// anonymousConfig copies field by field, and not by clientcmd, so that nothing unforeseen gets from a Secret
// into a config.
func anonymousConfig(c *clientcmdapi.Cluster) (*rest.Config, error) {
	// Plain HTTP would let a Secret reach what only the proxy's host should, such as its admin address.
	server, err := url.Parse(c.Server)
	if err != nil || server.Scheme != "https" || server.Hostname() == "" || server.User != nil {
		return nil, errors.New("its server is not a URL such as https://host:6443")
	}
	if c.CertificateAuthority != "" {
		return nil, namesFile("certificate-authority")
	}
	config := &rest.Config{Host: c.Server, DisableCompression: c.DisableCompression}
	config.Insecure, config.ServerName = c.InsecureSkipTLSVerify, c.TLSServerName
	config.CAData = c.CertificateAuthorityData
	if c.ProxyURL != "" {
		proxy, err := url.Parse(c.ProxyURL)
		if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			return nil, errors.New("its proxy is not an http, https or socks5 URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	return config, cluster.Spec{Config: config}.Validate()
}

func withCredential(anonymous *rest.Config, access *clustersecret.Access, policy Policy) (*rest.Config, error) {
	user := &access.User
	if err := policy.check(user); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(anonymous)
	config.BearerToken, config.Username, config.Password = user.Token, user.Username, user.Password
	config.CertData, config.KeyData = user.ClientCertificateData, user.ClientKeyData
	config.Impersonate = rest.ImpersonationConfig{
		UserName: user.Impersonate, UID: user.ImpersonateUID, Groups: user.ImpersonateGroups,
		Extra: user.ImpersonateUserExtra,
	}
	if user.Exec != nil {
		config.ExecProvider = user.Exec.DeepCopy()
		config.ExecProvider.InstallHint = "" // it would be shown as the proxy's own advice
		config.ExecProvider.Config = access.Cluster.Extensions[clustersecret.ExecExtension]
	}
	return config, cluster.Spec{Config: config}.Validate()
}
