package main

import (
	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statusview"
)

func newTopCommand(flags *config.CommandLine) *cobra.Command {
	top := statusview.Top{Sort: statusview.Orders()[0]}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show who causes the load, and what reaches each cluster",
		Long: `top shows what consumers asked of a running proxy against what it sent to each cluster,
and then each user and user agent over all clusters, the heaviest first. On a terminal it
refreshes until Ctrl-C. Elsewhere it prints once.

--resource, --watched-namespace and --unhealthy keep the users that have such an open watch or write loop.`,
		Example: `  watchproxy top
  watchproxy top --namespace watchproxy   # all replicas and sidecars there, added up
  watchproxy top --cluster prod --sort upstream
  watchproxy top --total | head -20`,
		Args: onlyFlags,
	}
	query := newStatusQuery(cmd, flags)
	cmd.Flags().Var(config.Choice(&top.Sort, statusview.Orders()...), "sort", "what makes a consumer heavy")
	cmd.Flags().BoolVar(&top.Total, "total", false, "count from the start, and not over the last minute")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return query.run(func(view statusview.View) error {
			if screen := statusview.ScreenOf(cmd.OutOrStdout()); screen != nil {
				return screen.Follow(cmd.Context(), top, view, query.fetch)
			}
			return top.Print(cmd.OutOrStdout(), view, 0)
		})
	}
	return cmd
}
