package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/token"
)

// The formats of a Request.
const (
	FormatKubeconfig = "kubeconfig"
	FormatArgoCD     = "argocd"
	FormatFlux       = "flux"
)

// Request is what `watchproxy kubeconfig` is asked for.
type Request struct {
	Format    string
	Server    string
	Namespace string
	// User or AsProxy asks for issued tokens. Without them, each context keeps its credential.
	User     string
	Groups   []string
	AsProxy  bool
	Duration time.Duration
}

// rendering is one Request at work.
type rendering struct {
	Request
	options *config.Options
	notes   []string
}

// Render returns the YAML, and notes for the person who asked. The notes hold no secret.
func (r Request) Render(options *config.Options, entries []fleet.Entry) (content []byte, notes []string, err error) {
	work := &rendering{Request: r, options: options}
	work.Server = cmp.Or(r.Server, "https://"+LocalAddress(options.Listen))
	if err := checkProxyURL(work.Server); err != nil {
		return nil, nil, fmt.Errorf("--server: %w", err)
	}
	targets, err := work.targets(entries)
	if err != nil {
		return nil, nil, err
	}
	switch r.Format {
	case FormatArgoCD:
		content, err = argoCD(r.Namespace, targets...)
	case FormatFlux:
		content, err = flux(r.Namespace, targets...)
	default:
		content, err = Kubeconfig(targets...)
	}
	return content, work.notes, err
}

func (r *rendering) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *rendering) targets(entries []fleet.Entry) ([]Target, error) {
	ca, err := r.ca()
	if err != nil {
		return nil, err
	}
	var targets []Target
	for _, entry := range entries {
		target := Target{Name: entry.Name, Namespace: entry.Namespace, ContextExtensions: entry.Context.Extensions}
		// The cluster's other fields describe the way to it, which the proxy now goes in the consumer's place.
		target.Endpoint = clientcmdapi.Cluster{
			Server: ClusterURL(r.Server, entry.Name), CertificateAuthorityData: ca,
			DisableCompression: entry.Cluster.DisableCompression, Extensions: entry.Cluster.Extensions,
		}
		if r.Format == FormatKubeconfig {
			target.Namespace = cmp.Or(r.Namespace, entry.Namespace)
		}
		if r.User != "" || r.AsProxy {
			target.User, err = r.issue(entry.Name)
		} else {
			target.User, err = r.keep(entry)
		}
		if err != nil {
			return nil, err
		}
		r.noteChanges(target)
		if Leads(entry, r.options.DefaultCluster) {
			targets = slices.Insert(targets, 0, target)
		} else {
			targets = append(targets, target)
		}
	}
	lead := r.options.DefaultCluster
	if lead != "" && r.Format == FormatKubeconfig && len(targets) > 1 && targets[0].Name != lead {
		r.note("default-cluster %q is none of these contexts, so the current one is %q.", lead, targets[0].Name)
	}
	return targets, nil
}

// noteChanges names the fields of a context that mean less through the proxy, or in this format.
func (r *rendering) noteChanges(t Target) {
	if t.User.Exec != nil && t.User.Exec.ProvideClusterInfo {
		r.note("By provideClusterInfo, the plugin of context %q is now told the proxy's URL and CA.", t.Name)
	}
	unused := unusedByArgoCD(t)
	if r.Format == FormatArgoCD && len(unused) > 0 {
		r.note("The Secret for %q leaves out what Argo CD does not use: %s.", t.Name, strings.Join(unused, ", "))
	}
}

func (r *rendering) ca() ([]byte, error) {
	o := r.options
	switch {
	case o.TLSCAFile != "":
		return ReadCA(o.TLSCAFile)
	case o.TLSCertFile != "":
		r.note("No CA is included, so the consumer's system must trust the proxy's certificate; " +
			"--tls-ca-file adds one.")
		return nil, nil
	}
	dir := statedir.Dir(o.StateDir)
	if !dir.HasAuthority() {
		r.note("The state directory had no CA, so this one is new. A proxy that already runs has another --state-dir.")
	}
	authority, err := dir.Authority()
	if err != nil {
		return nil, err
	}
	server, _ := url.Parse(r.Server) // checked before
	listenHost, _, _ := net.SplitHostPort(o.Listen)
	serving, err := authority.Issue(append([]string{cmp.Or(listenHost, "localhost")}, o.TLSSANs...))
	if err == nil && serving.Leaf().VerifyHostname(server.Hostname()) != nil {
		r.note("The CA is the generated one, so the proxy must run with --tls-san %s; "+
			"for another CA, give --tls-ca-file.", server.Hostname())
	}
	return authority.CertificatePEM(), err
}

// issue makes a token for one cluster, so that a Secret that leaks opens no other.
func (r *rendering) issue(name string) (user clientcmdapi.AuthInfo, err error) {
	for _, word := range append([]string{r.User}, r.Groups...) {
		if !httpguts.ValidHeaderFieldValue(word) {
			return user, fmt.Errorf("%q can't be impersonated: it has control characters", word)
		}
	}
	keyring, err := statedir.Keyring(r.options)
	if keyring == nil {
		return user, cmp.Or(err, errors.New("issued-tokens is false, so the proxy would refuse the token"))
	}
	grant := token.Grant{User: r.User, Groups: r.Groups, Clusters: []string{name}, Expires: time.Now().Add(r.Duration)}
	if user.Token, grant.ID, err = keyring.Issue(grant); err != nil {
		return user, err
	}
	who := "the proxy"
	if !r.AsProxy {
		who = fmt.Sprintf("%q", r.User)
	}
	r.note("Issued token %s for cluster %q, as %s, until %s. "+
		"To revoke it, put its ID in the proxy's --token-deny-list-file.",
		grant.ID, name, who, grant.Expires.UTC().Format(time.RFC3339))
	return user, nil
}

// keep returns the context's own credential, if the proxy can forward it.
func (r *rendering) keep(entry fleet.Entry) (clientcmdapi.AuthInfo, error) {
	user := entry.User
	switch {
	case entry.Err != nil:
		return user, entry.Err
	case user.ClientCertificate != "" || len(user.ClientCertificateData) > 0:
		return user, unusable(entry.Name, errors.New("it has a client certificate, which no proxy can forward"))
	case user.Token+user.TokenFile+user.Username == "" && user.Exec == nil && user.AuthProvider == nil:
		r.note("Context %q has no credential; add the consumer's own, or use --as USER.", entry.Name)
	case user.TokenFile != "" && r.Format != FormatKubeconfig:
		r.note("The Secret for %q holds today's token, and won't follow when %s changes.", entry.Name, user.TokenFile)
	default:
		r.note("Context %q keeps the credential of its user %q.", entry.Name, entry.UserName)
	}
	user.ClientKey, user.ClientKeyData = "", nil
	return user, nil
}
