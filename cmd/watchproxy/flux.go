package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/attach"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

func newFluxCommand(flags *config.CommandLine) *cobra.Command {
	flux := consumer{name: "Flux", namespace: "flux-system", format: clustersecret.Kubeconfig}
	cmd := &cobra.Command{
		Use:   "attach",
		Short: "Add the proxy's CA to a namespace's kubeconfig Secrets",
		Long: `Add the proxy's CA to each kubeconfig Secret of a namespace, after the cluster's own, and change nothing
else. The Secrets still work directly, and a controller whose HTTPS_PROXY is its sidecar is served by that.
The CA is kept in the Secret ` + clustersecret.AuthorityName + `, which this creates beside them.`,
		Example: `  watchproxy flux attach --namespace fleet`,
	}
	return flux.command(flags, cmd, func(ctx context.Context, f attach.Fleet, _ *config.Options) (attach.Moved, error) {
		return f.Attach(ctx, nil)
	})
}
