package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

func newKubeconfigCommand(flags *config.CommandLine) *cobra.Command {
	request := clientconfig.Request{Format: clientconfig.FormatKubeconfig}
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print what a consumer needs to use the proxy",
		Long: `Print a kubeconfig, or Secrets for Argo CD or Flux, for the chosen contexts.

By default only the URL and the CA change, and the consumer keeps the credential that is in
--kubeconfig. A client certificate can't be forwarded: --as or --as-proxy issues a token instead.
Run it with the proxy's --config or --state-dir. It needs no running proxy.`,
		Example: `  # Your own token, through a proxy on this host
  watchproxy kubeconfig > proxied.yaml

  # A token with alice's rights; the proxy's credential must be allowed to impersonate her
  watchproxy kubeconfig --as alice --as-group dev --duration 8h

  # Argo CD's credentials, through a proxy in its cluster
  watchproxy kubeconfig --kubeconfig argocd.yaml --all-contexts --format argocd \
    --server https://watchproxy.watchproxy.svc --tls-ca-file ca.crt | kubectl apply -f -`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkRequest(request, cmd.Flags().Changed); err != nil {
				return err
			}
			options, err := flags.Resolve()
			if err != nil {
				return err
			}
			if given := cmd.Flags().Changed; given("kubeconfig") && options.Kubeconfig != "" && !given("kubeconfig-dir") {
				options.KubeconfigDir = "" // the config file's, which holds the proxy's credentials and not this consumer's
			}
			entries, err := loadChosen(cmd, options)
			if err != nil {
				return err
			}
			content, notes, err := request.Render(options, entries)
			if err != nil {
				return err
			}
			for _, note := range notes {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), note)
			}
			_, err = cmd.OutOrStdout().Write(content)
			return err
		},
	}
	set := cmd.Flags()
	set.Var(config.Choice(&request.Format, clientconfig.FormatKubeconfig, clientconfig.FormatArgoCD, clientconfig.FormatFlux), "format", "what to print")
	set.StringVar(&request.Server, "server", "", "the proxy's `URL` as the consumer reaches it (default: from --listen)")
	set.StringVarP(&request.Namespace, "namespace", "n", "", "the `NAMESPACE` of the Secrets (default: argocd, flux-system), or of a kubeconfig's contexts")
	set.StringVar(&request.User, "as", "", "issue a token that has the rights of this `USER`")
	set.StringArrayVar(&request.Groups, "as-group", nil, "a `GROUP` of that user; repeatable")
	set.BoolVar(&request.AsProxy, "as-proxy", false, "issue a token that has the proxy's own rights")
	set.DurationVar(&request.Duration, "duration", 30*24*time.Hour, "the `DURATION` for which an issued token is valid")
	set.AddFlagSet(flags.Pick("listen", "tls-cert-file", "tls-ca-file", "token-signing-key-file"))
	return cmd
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
	case r.Duration < time.Second:
		return errors.New("--duration must be 1s or more")
	case r.Namespace != "" && len(validation.IsDNS1123Label(r.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a namespace's name", r.Namespace)
	}
	return nil
}
