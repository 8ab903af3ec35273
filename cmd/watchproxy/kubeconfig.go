package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

func newKubeconfigCommand(flags *config.CommandLine) *cobra.Command {
	request := clientconfig.Request{Format: clientconfig.FormatKubeconfig}
	var clusters []string
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print what a consumer needs to use the proxy",
		Long: `Print a kubeconfig, or Secrets for Argo CD or Flux, for the chosen contexts.

By default only the URL and the CA change, and the consumer keeps the credential that is in
--kubeconfig. A client certificate can't be forwarded: --as or --as-proxy issues a token instead.
With --proxy-url each cluster keeps its own URL, and also a certificate that the proxy holds.
With --fleet it prints one context, with one issued token, that reads all the chosen clusters.
With --cluster-secrets it prints the clusters of those Secrets, and --context says where they are.

A context that can't be printed is named, and costs the others nothing.
Run it with the proxy's --config or --state-dir. It needs no running proxy. It asks each
cluster which one it is, if it can, so that what it prints leads to no other of that name.`,
		Example: `  # Your own token, through a proxy on this host
  watchproxy kubeconfig > proxied.yaml

  # A token with alice's rights; the proxy's credential must be allowed to impersonate her
  watchproxy kubeconfig --as alice --as-group dev --duration 8h

  # One context in which alice reads her namespaces in every cluster
  watchproxy kubeconfig --all-contexts --fleet --view mine --as alice`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkRequest(request, cmd.Flags().Changed); err != nil {
				return err
			}
			options, err := flags.Resolve()
			if err != nil {
				return err
			}
			given := cmd.Flags().Changed
			if given("kubeconfig") && options.Kubeconfig != "" && !given("kubeconfig-dir") {
				options.KubeconfigDir = "" // the config file's, which holds the proxy's credentials, not this consumer's
			}
			entries, err := loadChosen(cmd, options)
			if err == nil && given("cluster") {
				entries, err = pickClusters(entries, clusters)
			}
			if err != nil {
				return err
			}
			if request.User == "" && !request.AsProxy && areTheProxys(options, entries, given) {
				return errors.New("this would print the proxy's own credential. Name the consumer's kubeconfig " +
					"with --kubeconfig, or have a token issued with --as USER; to print it anyway, name it with --context")
			}
			rendered, err := request.Render(cmd.Context(), options, entries)
			if err != nil {
				return err
			}
			byName := given("cluster") || given("context") && !given("cluster-secrets")
			return printRendered(cmd, rendered, byName)
		},
	}
	set := cmd.Flags()
	set.Var(config.Choice(&request.Format, clientconfig.FormatKubeconfig, clientconfig.FormatArgoCD, clientconfig.FormatFlux), "format", "what to print")
	set.StringVar(&request.Server, "server", "", "the proxy's `URL` as the consumer reaches it (default: from --listen)")
	set.StringVar(&request.ProxyURL, "proxy-url", "", "the `URL` of the proxy's --connect-listen, in place of --server")
	set.StringVar(&request.ServerName, "tls-server-name", "",
		"with --proxy-url, a `NAME` in the proxy's certificate (default: the URL's host)")
	set.BoolVar(&request.Fleet, "fleet", false, "print one read-only context for all the chosen clusters")
	set.StringVar(&request.View, "view", "", "read through the view of this `NAME`, such as mine")
	set.StringArrayVar(&clusters, "cluster", nil, "only the cluster of this `NAME`, as from a Secret; repeatable")
	set.StringVarP(&request.Namespace, "namespace", "n", "", "the `NAMESPACE` of the Secrets (default: argocd, flux-system), or of a kubeconfig's contexts")
	set.StringVar(&request.User, "as", "", "issue a token that has the rights of this `USER`")
	set.StringArrayVar(&request.Groups, "as-group", nil, "a `GROUP` of that user; repeatable")
	set.BoolVar(&request.AsProxy, "as-proxy", false, "issue a token that has the proxy's own rights")
	set.DurationVar(&request.Duration, "duration", 30*24*time.Hour, "the `DURATION` for which an issued token is valid")
	set.AddFlagSet(flags.Pick("listen", "tls-cert-file", "tls-ca-file", "token-signing-key-file",
		"accept-cluster-certificates", "cluster-secrets", "cluster-secret-exec", "cluster-secret-exec-env"))
	return cmd
}

// areTheProxys reports whether the entries come from where the proxy gets its credentials, the config file or the
// pod's service account, and the command line has named neither them nor their place.
func areTheProxys(options *config.Options, entries []fleet.Entry, given func(flag string) bool) bool {
	isNamed := given("context") || given("cluster") || given("cluster-secrets") ||
		given("kubeconfig") && options.Kubeconfig != "" || given("kubeconfig-dir") && options.Kubeconfig == ""
	isPod := len(entries) == 1 && entries[0].Name == clustersecret.InClusterName && entries[0].Context.Cluster == ""
	return !isNamed && (given("config") || isPod)
}

// printRendered fails if it has nothing to print, or has skipped a context that was asked for by name.
func printRendered(cmd *cobra.Command, rendered clientconfig.Rendered, byName bool) error {
	var skipped []string
	for _, s := range rendered.Skipped {
		skipped = append(skipped, fmt.Sprintf("skipped %q: %s", s.Name, oneLine(s.Err.Error())))
	}
	failure := errors.New(strings.Join(skipped, "; "))
	if len(rendered.Content) == 0 {
		return failure
	}
	for _, note := range rendered.Notes {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), note)
	}
	if _, err := cmd.OutOrStdout().Write(rendered.Content); err != nil {
		return err
	}
	if byName && len(skipped) > 0 {
		return failure
	}
	for _, line := range skipped {
		warn(cmd, line)
	}
	return nil
}

func checkRequest(r clientconfig.Request, given func(flag string) bool) error {
	switch {
	case given("as") && r.AsProxy:
		return errors.New("--as and --as-proxy exclude each other; give one")
	case r.User == "" && (given("as") || given("as-group")):
		// An unset shell variable must not hand out the kubeconfig's own credential.
		return errors.New("--as needs a user's name, and --as-group needs --as")
	case given("duration") && r.User == "" && !r.AsProxy:
		return errors.New("--duration is for an issued token; add --as USER or --as-proxy")
	case given("proxy-url") && (r.ProxyURL == "" || given("server")):
		return errors.New("--proxy-url needs a URL, and excludes --server")
	case given("tls-server-name") && r.ProxyURL == "":
		return errors.New("--tls-server-name is for --proxy-url")
	case r.ProxyURL != "" && r.Format == clientconfig.FormatArgoCD:
		// A second Secret would claim the cluster's URL, in Argo CD and in the proxy.
		return errors.New("--proxy-url goes into Argo CD's own Secrets: use `watchproxy argocd attach`")
	case r.Duration < time.Second:
		return errors.New("--duration must be 1s or more")
	case r.Namespace != "" && len(validation.IsDNS1123Label(r.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a namespace's name", r.Namespace)
	}
	return checkScope(r, given)
}

// checkScope checks --fleet and --view.
func checkScope(r clientconfig.Request, given func(flag string) bool) error {
	switch {
	case given("view") && len(validation.IsDNS1123Label(r.View)) > 0:
		return fmt.Errorf("--view %q is not a view's name", r.View)
	case (r.Fleet || r.View != "") && r.ProxyURL != "":
		return errors.New("--fleet and --view are paths of the proxy's, and --proxy-url keeps each cluster's own URL")
	case r.Fleet && r.User == "" && !r.AsProxy:
		return errors.New("--fleet needs an issued token, since one cluster's token must never reach another; " +
			"add --as USER or --as-proxy")
	case r.Fleet && r.Format != clientconfig.FormatKubeconfig:
		return errors.New("--fleet is for people and dashboards: it is read-only and names repeat in it, " +
			"so Argo CD and Flux can't use it")
	}
	return nil
}
