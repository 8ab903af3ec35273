package clientconfig

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/mark"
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
	Format string
	Server string
	// ProxyURL asks for each cluster's own URL, by way of the proxy's --connect-listen, in place of Server.
	// ServerName is then a name in the proxy's certificate; the default is ProxyURL's host.
	ProxyURL, ServerName string
	Namespace            string
	// User or AsProxy asks for issued tokens. Without them, each context keeps its credential.
	User     string
	Groups   []string
	AsProxy  bool
	Duration time.Duration
	// Fleet asks for one context for all the clusters, and needs issued tokens. View is the name of a view, or "".
	Fleet bool
	View  string
}

// Rendered is the answer to a Request.
type Rendered struct {
	// Content is the YAML. It is empty if every context was skipped.
	Content []byte
	// Notes are for the person who asked. They hold no secret.
	Notes   []string
	Skipped []Skipped
}

// Skipped is a context that can't be printed. Err names it, and says why.
type Skipped struct {
	Name string
	Err  error
}

// rendering is one Request at work.
type rendering struct {
	Request
	Rendered
	options *config.Options
	// ca and keyring are the proxy's. The keyring is nil unless tokens were asked for.
	ca      []byte
	keyring *token.Keyring
	// marks are by the clusters' names.
	marks map[string]mark.Mark
}

// Render prints every context that it can. Its error is about the request as a whole.
func (r Request) Render(ctx context.Context, options *config.Options, entries []fleet.Entry) (Rendered, error) {
	work := &rendering{Request: r, options: options}
	if err := work.prepare(); err != nil {
		return Rendered{}, err
	}
	entries = work.markClusters(ctx, entries)
	if r.Fleet {
		return work.fleet(entries)
	}
	targets := work.targets(entries)
	if len(targets) == 0 {
		return work.Rendered, nil
	}
	var err error
	work.Content, err = work.print(targets...)
	return work.Rendered, err
}

func (r *rendering) prepare() error {
	if err := r.checkAddress(); err != nil {
		return err
	}
	if err := r.openKeyring(); err != nil {
		return err
	}
	var err error
	r.ca, err = r.readCA()
	return err
}

// checkAddress also fills in Server and ServerName.
func (r *rendering) checkAddress() error {
	if r.ProxyURL != "" {
		u, err := ParseConnectURL(r.ProxyURL)
		if err == nil {
			r.ProxyURL, r.ServerName = u.String(), cmp.Or(r.ServerName, u.Hostname())
		}
		return err
	}
	r.Server = cmp.Or(r.Server, "https://"+LocalAddress(r.options.Listen))
	if err := checkProxyURL(r.Server); err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	u, _ := url.Parse(r.Server)
	r.ServerName = u.Hostname()
	return nil
}

func (r *rendering) print(targets ...Target) ([]byte, error) {
	switch r.Format {
	case FormatArgoCD:
		return argoCD(r.Namespace, targets...)
	case FormatFlux:
		return flux(r.Namespace, targets...)
	}
	return Kubeconfig(targets...)
}

func (r *rendering) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *rendering) targets(entries []fleet.Entry) []Target {
	var targets []Target
	for _, entry := range entries {
		noted := len(r.Notes)
		target, err := r.target(entry)
		switch {
		case err != nil:
			r.Notes, r.Skipped = r.Notes[:noted], append(r.Skipped, Skipped{entry.Name, err})
		case Leads(entry, r.options.DefaultCluster):
			targets = slices.Insert(targets, 0, target)
		default:
			targets = append(targets, target)
		}
	}
	lead := r.options.DefaultCluster
	if lead != "" && r.Format == FormatKubeconfig && len(targets) > 1 && targets[0].Name != lead {
		r.note("default-cluster %q is none of these contexts, so the current one is %q.", lead, targets[0].Name)
	}
	return targets
}

func (r *rendering) target(entry fleet.Entry) (Target, error) {
	target := Target{Name: entry.Name, Namespace: entry.Namespace, ContextExtensions: entry.Context.Extensions}
	if r.User != "" {
		target.Namespace = entry.Context.Namespace // in a pod, the entry's is the proxy's own, which is nothing to that user
	}
	if r.Format == FormatKubeconfig {
		target.Namespace = cmp.Or(r.Namespace, target.Namespace)
	}
	var err error
	target.Endpoint, err = r.endpoint(entry)
	if err != nil {
		return target, err
	}
	if r.keyring != nil {
		target.User, err = r.issue(entry.Name)
	} else {
		target.User, err = r.keep(entry)
		r.noteCopy(entry)
	}
	if err != nil {
		return target, err
	}
	r.noteChanges(target)
	_, err = r.print(target) // what the format refuses must cost the other contexts nothing
	return target, err
}

// endpoint leaves out the cluster's fields that describe the way to it, which the proxy now goes in the
// consumer's place.
func (r *rendering) endpoint(entry fleet.Entry) (clientcmdapi.Cluster, error) {
	endpoint := clientcmdapi.Cluster{
		CertificateAuthorityData: r.ca,
		DisableCompression:       entry.Cluster.DisableCompression, Extensions: entry.Cluster.Extensions,
	}
	switch {
	case entry.Err != nil:
		return endpoint, entry.Err
	case r.ProxyURL == "":
		endpoint.Server = r.inView(ClusterURL(r.Server, entry.Name) + mark.Segment + r.marks[entry.Name].String())
		return endpoint, nil
	}
	server, _, err := rest.DefaultServerUrlFor(entry.Config)
	if err != nil || server.Scheme != "https" {
		return endpoint, fmt.Errorf("context %q has no https server, which --proxy-url needs; use --server", entry.Name)
	}
	server.User = nil
	// A private address may be another cluster in each network. Clients send the user's name with their CONNECT.
	through, _ := url.Parse(r.ProxyURL) // checkAddress has parsed it
	through.User = url.User(r.marks[entry.Name].String())
	endpoint.Server, endpoint.ProxyURL, endpoint.TLSServerName = server.String(), through.String(), r.ServerName
	return endpoint, nil
}

// noteChanges names the fields of a context that mean less through the proxy, or in this format.
func (r *rendering) noteChanges(t Target) {
	if t.User.Exec != nil && t.User.Exec.ProvideClusterInfo {
		r.note("By provideClusterInfo, the plugin of context %q is now told the proxy's URL and CA.", t.Name)
	}
	if r.Format == FormatArgoCD && argoName(t.Name) != t.Name {
		r.note("Argo CD knows %q as %q: a Secret of that name would take over its own cluster's Applications.",
			t.Name, argoName(t.Name))
	}
	unused := unusedByArgoCD(t)
	if r.Format == FormatArgoCD && len(unused) > 0 {
		r.note("The Secret for %q leaves out what Argo CD does not use: %s.", t.Name, strings.Join(unused, ", "))
	}
}

func (r *rendering) readCA() ([]byte, error) {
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
	listenHost, _, _ := net.SplitHostPort(o.Listen)
	serving, err := authority.Issue(append([]string{cmp.Or(listenHost, "localhost")}, o.TLSSANs...))
	if err == nil && serving.Leaf().VerifyHostname(r.ServerName) != nil {
		r.note("The CA is the generated one, so the proxy must run with --tls-san %s; "+
			"for another CA, give --tls-ca-file.", r.ServerName)
	}
	return authority.CertificatePEM(), err
}
