package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/token"
)

func newRevokeCommand(flags *config.CommandLine) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID...",
		Short: "Revoke issued tokens",
		Long: `Add the IDs of issued tokens to the proxy's deny list. A running proxy then refuses them, and ends their watches.
Run it where the proxy runs, with its --config or --state-dir. With the Helm chart, set issuedTokens.denyList instead.`,
		Example: `  # 'watchproxy kubeconfig' printed the ID, and 'watchproxy status tokens' shows it
  watchproxy revoke 90efda03f78a70562578e0f8`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			if len(ids) == 0 {
				return errors.New("revoke needs a token's ID; `watchproxy status tokens` shows those in use")
			}
			options, err := flags.Resolve()
			if err != nil {
				return err
			}
			path, err := statedir.DenyList(options)
			if err != nil {
				return err
			}
			if err := token.Deny(path, ids...); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Added to %s. A running proxy reads that within %s.\n", path, options.ReloadInterval)
			return err
		},
	}
	cmd.Flags().AddFlagSet(flags.Pick("token-deny-list-file"))
	return cmd
}
