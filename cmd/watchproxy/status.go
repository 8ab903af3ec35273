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

func newStatusCommand(flags *config.CommandLine) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [" + strings.Join(statusview.Tables(), "|") + "]...",
		Short: "Show the clusters, streams and consumers of a running proxy",
		Example: `  watchproxy status --unhealthy
  watchproxy status streams consumers --cluster prod --resource 'deployments.apps'
  watchproxy status -o json`,
		ValidArgs: statusview.Tables(),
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
			found, err := statusview.Print(cmd.OutOrStdout(), view, tables)
			if !found && query.filter.Unhealthy {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing needs attention.")
			} else if !found {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing found.")
			}
			return err
		})
	}
	return cmd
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
