package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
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
		return query.run(func(view statusview.View) error { return printStatus(cmd, view, query.filter, tables) })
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
	found, err := statusview.Print(out, view, tables)
	if !found && filter.Unhealthy {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing needs attention.")
	} else if !found {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing found.")
	}
	return err
}

// statusQuery is the flags that status and top share: which proxy to ask, and what to keep of its report.
type statusQuery struct {
	cmd     *cobra.Command
	flags   *config.CommandLine
	filter  statusview.Filter
	output  string
	address string
}

func newStatusQuery(cmd *cobra.Command, flags *config.CommandLine) *statusQuery {
	q := &statusQuery{cmd: cmd, flags: flags, output: "table"}
	set, filter := cmd.Flags(), &q.filter
	set.StringArrayVar(&filter.Clusters, "cluster", nil, "only the cluster with this `NAME`; repeatable")
	set.StringSliceVar((*[]string)(&filter.Resources), "resource", nil, "only this `RESOURCE[.GROUP]`; repeatable globs")
	set.StringVarP(&filter.Namespace, "namespace", "n", "", "only what covers this `NAMESPACE`")
	set.StringVar(&filter.User, "user", "", "only the rows of this `USER`")
	set.BoolVar(&filter.Unhealthy, "unhealthy", false, "only what needs attention")
	set.VarP(config.Choice(&q.output, "table", "json"), "output", "o", "json is the filtered report, with every table")
	set.AddFlagSet(flags.Pick("admin-listen"))
	return q
}

// run fetches the report, and prints it as JSON or has printTables do it.
func (q *statusQuery) run(printTables func(statusview.View) error) error {
	options, err := q.flags.Resolve()
	if err := errors.Join(err, q.filter.Resources.Validate()); err != nil {
		return err
	}
	if q.cmd.Flags().Changed("context") { // a cluster's name is its context's
		q.filter.Clusters = append(q.filter.Clusters, options.Contexts...)
	}
	q.address = clientconfig.LocalAddress(options.AdminListen)
	view, err := q.fetch(q.cmd.Context())
	if err != nil {
		return err
	}
	if q.output != "json" {
		return printTables(view)
	}
	encoder := json.NewEncoder(q.cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(view.Report)
}

func (q *statusQuery) fetch(ctx context.Context) (statusview.View, error) {
	report, err := statusview.Fetch(ctx, q.address)
	if err != nil {
		return statusview.View{}, err
	}
	return q.filter.Apply(report)
}
