package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/attach"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

func newArgoCDCommand(flags *config.CommandLine) *cobra.Command {
	argoCD := consumer{name: "Argo CD", namespace: "argocd", format: clustersecret.ArgoCD}
	var to attachFlags
	cmd := &cobra.Command{
		Use:   "attach",
		Short: "Add the proxy's CA to Argo CD's cluster Secrets",
		Long: `Add the proxy's CA to each of Argo CD's cluster Secrets, after the cluster's own, and change nothing
else. The Secrets still work directly, and a controller whose HTTPS_PROXY is its sidecar is served by that.
The CA is kept in the Secret ` + clustersecret.AuthorityName + `, which this creates beside them.

With --proxy-url they also name a shared proxy, for all of Argo CD's programs. That needs Argo CD 2.14.`,
		Example: `  watchproxy argocd attach

  # A bare API, through a shared proxy
  watchproxy argocd attach --cluster bare --proxy-url http://watchproxy.watchproxy.svc:7446`,
	}
	set := cmd.Flags()
	set.StringVar(&to.url, "proxy-url", "", "the `URL` of a shared proxy's --connect-listen, as Argo CD reaches it")
	set.BoolVar(&to.skipCheck, "skip-check", false, "don't first check, through that URL, that each cluster is served")
	set.StringVar(&to.serverName, "tls-server-name", "",
		"for a proxy with no --cluster-secrets, a `NAME` in its certificate (default: the URL's host)")
	set.StringVar(&to.caSecret, "tls-ca-secret", "",
		"for such a proxy, the `NAMESPACE/NAME` of a Secret with its CA under ca.crt (default: the chart's)")
	set.AddFlagSet(flags.Pick("tls-ca-file"))
	return argoCD.command(flags, cmd, func(ctx context.Context, f attach.Fleet, o *config.Options) (attach.Moved, error) {
		if cmd.Flags().Changed("proxy-url") {
			shared, err := to.shared(ctx, f, o)
			if err != nil {
				return attach.Moved{}, err
			}
			return f.Attach(ctx, shared)
		}
		if i := slices.IndexFunc(sharedOnly, cmd.Flags().Changed); i >= 0 {
			return attach.Moved{}, fmt.Errorf("--%s is for --proxy-url", sharedOnly[i])
		}
		return f.Attach(ctx, nil)
	})
}

var sharedOnly = []string{"skip-check", "tls-server-name", "tls-ca-secret", "tls-ca-file"}

// attachFlags say which shared proxy to attach to.
type attachFlags struct {
	url, serverName, caSecret string
	skipCheck                 bool
}

func (a attachFlags) shared(ctx context.Context, f attach.Fleet, o *config.Options) (*attach.Shared, error) {
	u, err := clientconfig.ParseConnectURL(a.url)
	var followed []string
	if err == nil && a.skipCheck {
		followed, err = attach.CheckChart(ctx, f.Client, u)
	}
	return &attach.Shared{
		URL: u, Check: !a.skipCheck, Follows: slices.Contains(followed, f.Namespace),
		Own: func() (clustersecret.Proxy, error) { return a.own(ctx, f.Client, u, o) },
	}, err
}

// own finds the CA and a name of the proxy's own certificate.
func (a attachFlags) own(ctx context.Context, client kube.Client, u *url.URL, o *config.Options) (clustersecret.Proxy, error) {
	var err error
	proxy := clustersecret.Proxy{URL: u.String(), ServerName: cmp.Or(a.serverName, u.Hostname())}
	namespace, name, inSecret := attach.ChartSecret(u)
	inSecret = inSecret && o.StateDir == ""
	if a.caSecret != "" {
		namespace, name, _ = strings.Cut(a.caSecret, "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			return proxy, fmt.Errorf("--tls-ca-secret %q is not NAMESPACE/NAME", a.caSecret)
		}
	}
	state := statedir.Dir(o.StateDir)
	switch {
	case o.TLSCAFile != "" && a.caSecret != "":
		return proxy, errors.New("--tls-ca-file and --tls-ca-secret exclude each other; give one")
	case o.TLSCAFile != "":
		proxy.CA, err = clientconfig.ReadCA(o.TLSCAFile)
	case inSecret || a.caSecret != "":
		proxy.CA, err = attach.ReadCA(ctx, client, namespace, name, proxy.ServerName)
	case state.HasAuthority() && o.TLSCertFile == "" && (o.StateDir != "" || !a.skipCheck):
		// Unchecked, the user's own state directory is more likely left from a trial than the proxy's.
		proxy.CA, err = generatedCA(state)
	default:
		err = errors.New("the proxy's CA is not known")
	}
	if err != nil && !errors.Is(err, attach.ErrServerName) {
		err = fmt.Errorf("%w; name it with --tls-ca-file, --tls-ca-secret or the proxy's --state-dir", err)
	}
	return proxy, err
}

func generatedCA(state statedir.Dir) ([]byte, error) {
	authority, err := state.Authority()
	if err != nil {
		return nil, err
	}
	return authority.CertificatePEM(), nil
}
