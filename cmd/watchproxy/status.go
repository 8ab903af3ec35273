package main

import (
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
	var filter statusview.Filter
	output := "table"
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
		RunE: func(cmd *cobra.Command, tables []string) error {
			options, err := flags.Resolve()
			if err := errors.Join(err, filter.Resources.Validate()); err != nil {
				return err
			}
			if cmd.Flags().Changed("context") { // a cluster's name is its context's
				filter.Clusters = append(filter.Clusters, options.Contexts...)
			}
			report, err := statusview.Fetch(cmd.Context(), clientconfig.LocalAddress(options.AdminListen))
			if err != nil {
				return err
			}
			if report, err = filter.Apply(report); err != nil {
				return err
			}
			if output == "json" {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(report)
			}
			found, err := statusview.Print(cmd.OutOrStdout(), report, tables)
			if !found && filter.Unhealthy {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing needs attention.")
			} else if !found {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Nothing found.")
			}
			return err
		},
	}
	set := cmd.Flags()
	set.StringArrayVar(&filter.Clusters, "cluster", nil, "only the cluster with this `NAME`; repeatable")
	set.StringSliceVar((*[]string)(&filter.Resources), "resource", nil, "only this `RESOURCE[.GROUP]`; repeatable globs")
	set.StringVarP(&filter.Namespace, "namespace", "n", "", "only what covers this `NAMESPACE`")
	set.StringVar(&filter.User, "user", "", "only the consumers and write loops of this `USER`")
	set.BoolVar(&filter.Unhealthy, "unhealthy", false, "only what needs attention")
	set.VarP(config.Choice(&output, "table", "json"), "output", "o", "json is the filtered report, with every table")
	set.AddFlagSet(flags.Pick("admin-listen"))
	return cmd
}
