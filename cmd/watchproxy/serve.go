package main

import (
	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/server"
)

func newServeCommand(flags *config.CommandLine) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy. Each cluster is at /k8s/clusters/NAME/, and also at / if no other is known.
Every flag is also a key of the --config file.`,
		Example: `  # The current context, on loopback; prints a kubectl command to try
  watchproxy serve

  # Every context, for consumers on other hosts
  watchproxy serve --all-contexts --listen :7443 --tls-san proxy.example.com`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := flags.Resolve()
			if err != nil {
				return err
			}
			log, err := logging.New(cmd.ErrOrStderr(), options.LogLevel, options.LogFormat)
			if err != nil {
				return err
			}
			logging.Capture(log)
			return server.Run(cmd.Context(), server.Process{Options: options, CommandLine: flags, Version: release(), Log: log, Stdout: cmd.OutOrStdout()})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(flags.All())
	shortenHelp(cmd,
		"kubeconfig", "kubeconfig-dir", "context", "all-contexts", "cluster-secrets", "config", "state-dir",
		"listen", "admin-listen", "connect-listen", "default-cluster", "tls-cert-file", "tls-private-key-file", "tls-san",
		"log-level", "max-cache-bytes", "mode", "assume", "no-cache", "cache-secrets")
	return cmd
}
