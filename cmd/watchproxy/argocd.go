package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/argocd"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// secretsTimeout is how long the cluster that holds the Secrets may keep a command waiting.
const secretsTimeout = 30 * time.Second

func newArgoCDCommand(flags *config.CommandLine) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "argocd",
		Short: "Point Argo CD's clusters at the proxy, and back",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newAttachCommand(flags), newDetachCommand(flags))
	return cmd
}

func newAttachCommand(flags *config.CommandLine) *cobra.Command {
	var to attachFlags
	cmd := &cobra.Command{
		Use:   "attach",
		Short: "Point Argo CD's cluster Secrets at the proxy",
		Long: `Point Argo CD's cluster Secrets at the proxy, in place. Only the proxy URL, the CA, the server name
and "insecure" change, and their old values go into one annotation. Each cluster keeps its name, its URL
and its credential, so no Application changes. Argo CD's own cluster, in-cluster, stays direct.

The proxy needs --cluster-secrets and --connect-listen, and Argo CD must be 2.14 or later.`,
		Example: `  watchproxy argocd attach --namespace argocd --proxy-url http://watchproxy.watchproxy.svc:7446`,
	}
	set := cmd.Flags()
	set.StringVar(&to.url, "proxy-url", "", "the `URL` of the proxy's --connect-listen, as Argo CD reaches it")
	set.BoolVar(&to.skipCheck, "skip-check", false, "don't first check, through that URL, that each cluster is served")
	set.StringVar(&to.serverName, "tls-server-name", "", "a `NAME` in the proxy's certificate (default: the URL's host)")
	set.StringVar(&to.caSecret, "tls-ca-secret", "",
		"the `NAMESPACE/NAME` of a Secret with the proxy's CA under ca.crt (default: the chart's, for a Service's URL)")
	set.AddFlagSet(flags.Pick("tls-ca-file"))
	return withMove(cmd, flags, func(ctx context.Context, f argocd.Fleet, o *config.Options) ([]argocd.Outcome, error) {
		proxy, err := to.proxy(ctx, f.Client, o)
		if err != nil {
			return nil, err
		}
		return f.Attach(ctx, proxy, !to.skipCheck)
	})
}

func newDetachCommand(flags *config.CommandLine) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "detach",
		Short:   "Restore Argo CD's cluster Secrets",
		Long:    "Restore the cluster Secrets that attach has changed. It needs no running proxy.",
		Example: `  watchproxy argocd detach --namespace argocd`,
	}
	return withMove(cmd, flags, func(ctx context.Context, f argocd.Fleet, _ *config.Options) ([]argocd.Outcome, error) {
		return f.Detach(ctx)
	})
}

type move func(context.Context, argocd.Fleet, *config.Options) ([]argocd.Outcome, error)

// withMove gives a command the flags and the output that attach and detach share.
func withMove(cmd *cobra.Command, flags *config.CommandLine, move move) *cobra.Command {
	var fleet argocd.Fleet
	output := "table"
	set := cmd.Flags()
	set.StringVarP(&fleet.Namespace, "namespace", "n", "argocd", "Argo CD's `NAMESPACE`")
	set.StringArrayVar(&fleet.Clusters, "cluster", nil, "only the cluster of this `NAME`; repeatable")
	set.BoolVar(&fleet.DryRun, "dry-run", false, "change nothing, and say what would happen")
	set.VarP(config.Choice(&output, "table", "yaml"), "output", "o",
		"yaml changes nothing, and prints the Secrets, with their credentials, for Git or Terraform")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(fleet.Clusters) == 0 {
			return onlyFlags(cmd, args)
		}
		fleet.Clusters = append(fleet.Clusters, args...) // as in --cluster a b
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(validation.IsDNS1123Label(fleet.Namespace)) > 0 {
			return fmt.Errorf("--namespace %q is not a namespace's name", fleet.Namespace)
		}
		options, err := flags.Resolve()
		if err != nil {
			return err
		}
		if options.AllContexts || len(options.Contexts) > 1 {
			return errors.New("give one --context: that of the cluster that Argo CD runs in")
		}
		holder, err := home.Open(options.Kubeconfigs(), options.ClusterOptions(release()))
		if err != nil {
			return err
		}
		defer holder.Close()
		fleet.Client = kube.Client{Transport: holder.AsProxy(), SilenceTimeout: secretsTimeout}
		fleet.DryRun = fleet.DryRun || output == "yaml"
		outcomes, err := move(cmd.Context(), fleet, options)
		if err != nil {
			return err
		}
		return printOutcomes(cmd, outcomes, fleet.DryRun, output == "yaml")
	}
	return cmd
}

func printOutcomes(cmd *cobra.Command, outcomes []argocd.Outcome, dryRun, asYAML bool) error {
	table := cmd.OutOrStdout()
	if asYAML {
		table = cmd.ErrOrStderr()
		if err := argocd.PrintYAML(cmd.OutOrStdout(), outcomes); err != nil {
			return err
		}
	}
	if err := argocd.PrintTable(table, outcomes, dryRun); err != nil {
		return err
	}
	isDirect := func(o argocd.Outcome) bool { return o.Result == argocd.Direct }
	if cmd.Name() == "attach" && !slices.ContainsFunc(outcomes, isDirect) {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Argo CD's own cluster, in-cluster, stays direct.")
	}
	var left []string
	for _, o := range outcomes {
		if o.Result == argocd.LeftAlone {
			left = append(left, clustersecret.ArgoCDName(&o.Secret))
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("%d of %d clusters were left alone: %q", len(left), len(outcomes), left)
	}
	return nil
}

// attachFlags say which proxy to attach to.
type attachFlags struct {
	url, serverName, caSecret string
	skipCheck                 bool
}

func (a attachFlags) proxy(ctx context.Context, client kube.Client, o *config.Options) (clustersecret.Proxy, error) {
	u, err := clientconfig.ParseConnectURL(a.url)
	if err == nil && a.skipCheck {
		err = argocd.CheckChartPort(ctx, client, u)
	}
	if err != nil {
		return clustersecret.Proxy{}, err
	}
	proxy := clustersecret.Proxy{URL: u.String(), ServerName: cmp.Or(a.serverName, u.Hostname())}
	namespace, name, inSecret := argocd.ChartSecret(u)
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
		proxy.CA, err = argocd.ReadCA(ctx, client, namespace, name, proxy.ServerName)
	case state.HasAuthority() && o.TLSCertFile == "" && (o.StateDir != "" || !a.skipCheck):
		// Unchecked, the user's own state directory is more likely left from a trial than the proxy's.
		proxy.CA, err = generatedCA(state)
	default:
		err = errors.New("the proxy's CA is not known")
	}
	if err != nil && !errors.Is(err, argocd.ErrServerName) {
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
