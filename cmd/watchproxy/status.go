package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statusview"
)

// allTables stands for the summary and every table.
const allTables = "all"

func newStatusCommand(flags *config.CommandLine) *cobra.Command {
	names := append(statusview.Tables(), allTables)
	cmd := &cobra.Command{
		Use:   "status [TABLE]...",
		Short: "Say whether a running proxy is healthy, and whether it helps",
		Long: `status says whether a running proxy is healthy, what it spares the cluster, and what would help most.
For details, name tables, or give a filter such as --unhealthy. The tables are:

  ` + strings.Join(names[:len(names)/2], ", ") + ",\n  " + strings.Join(names[len(names)/2:], ", "),
		Example: `  watchproxy status
  watchproxy status --namespace watchproxy   # all replicas and sidecars there, added up
  watchproxy status --unhealthy
  watchproxy status streams consumers --cluster prod --resource 'deployments.apps'
  watchproxy status -o json`,
		ValidArgs: names,
		Args: func(cmd *cobra.Command, tables []string) error {
			for _, name := range tables {
				if !slices.Contains(cmd.ValidArgs, name) {
					return fmt.Errorf("there is no table %q: want %s; for one cluster, give --cluster", name, strings.Join(cmd.ValidArgs, ", "))
				}
			}
			return nil
		},
	}
	query := newStatusQuery(cmd, flags)
	cmd.RunE = func(cmd *cobra.Command, tables []string) error {
		return query.run(func(view statusview.View) error {
			return printStatus(cmd, view, query.filter, tables)
		})
	}
	return cmd
}

func printStatus(cmd *cobra.Command, view statusview.View, filter statusview.Filter, tables []string) error {
	out, wantsAll := cmd.OutOrStdout(), slices.Contains(tables, allTables)
	if wantsAll || len(tables) == 0 && !filter.PicksRows() {
		if err := statusview.PrintSummary(out, view); err != nil {
			return err
		}
		if _, _ = fmt.Fprintln(out); !wantsAll {
			_, err := fmt.Fprintln(out, "For details, add --unhealthy, a table's name or all. `top` shows the consumers.")
			return err
		}
		tables = nil
	}
	found, err := statusview.Print(out, view, tables, statusview.WidthOf(out))
	if !found {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), view.WhyEmpty())
	}
	return err
}
