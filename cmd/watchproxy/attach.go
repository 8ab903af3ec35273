package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/attach"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// secretsTimeout is how long the cluster that holds the Secrets may keep a command waiting.
const secretsTimeout = 30 * time.Second

// consumer is a program whose cluster Secrets can be attached. namespace is where it usually keeps them.
type consumer struct {
	name, namespace string
	format          *clustersecret.Format
}

type move func(context.Context, attach.Fleet, *config.Options) (attach.Moved, error)

// command returns the consumer's command, with this attach and a detach under it.
func (c consumer) command(flags *config.CommandLine, attachCmd *cobra.Command, moveIn move) *cobra.Command {
	cmd := &cobra.Command{
		Use:   c.format.Command,
		Short: "Attach " + c.name + "'s clusters to the proxy, and detach them",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	detachCmd := &cobra.Command{
		Use:   "detach",
		Short: "Take out what attach has added",
		Long: `Take out of the Secrets what attach has added, and keep every other edit. It needs no running proxy.
A proxy passes these clusters through from then on, even if an owner puts the attached form back.`,
		Example: "  watchproxy " + c.format.Command + " detach --cluster prod",
	}
	moveOut := func(ctx context.Context, f attach.Fleet, _ *config.Options) (attach.Moved, error) {
		return f.Detach(ctx)
	}
	cmd.AddCommand(c.withMove(attachCmd, flags, moveIn), c.withMove(detachCmd, flags, moveOut))
	return cmd
}

// withMove gives a command the flags and the output that attach and detach share.
func (c consumer) withMove(cmd *cobra.Command, flags *config.CommandLine, move move) *cobra.Command {
	fleet := attach.Fleet{Format: c.format}
	output := "table"
	set := cmd.Flags()
	set.StringVarP(&fleet.Namespace, "namespace", "n", c.namespace, "the `NAMESPACE` of the Secrets")
	set.StringArrayVar(&fleet.Clusters, "cluster", nil, "only the cluster of this `NAME`; repeatable")
	set.BoolVar(&fleet.DryRun, "dry-run", false, "change nothing, and say what would happen")
	set.VarP(config.Choice(&output, "table", "yaml"), "output", "o",
		"yaml changes nothing, and prints the Secrets, with their credentials, for Git or Terraform")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(fleet.Clusters) == 0 {
			return onlyFlags(cmd, args)
		}
		fleet.Clusters = append(fleet.Clusters, args...) // as in --cluster a b
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(validation.IsDNS1123Label(fleet.Namespace)) > 0 {
			return fmt.Errorf("--namespace %q is not a namespace's name", fleet.Namespace)
		}
		options, err := flags.Resolve()
		if err != nil {
			return err
		}
		if options.AllContexts || len(options.Contexts) > 1 {
			return errors.New("give one --context: that of the cluster that " + c.name + " runs in")
		}
		holder, err := home.Open(options.Kubeconfigs(), options.ClusterOptions(release()))
		if err != nil {
			return err
		}
		defer holder.Close()
		fleet.Client = kube.Client{Transport: holder.AsProxy(), SilenceTimeout: secretsTimeout}
		fleet.DryRun = fleet.DryRun || output == "yaml"
		moved, err := move(cmd.Context(), fleet, options)
		if moved.Outcomes == nil {
			return err
		}
		return errors.Join(err, printMoved(cmd, fleet, moved, output == "yaml"))
	}
	return cmd
}

func printMoved(cmd *cobra.Command, fleet attach.Fleet, moved attach.Moved, asYAML bool) error {
	table, outcomes := cmd.OutOrStdout(), moved.Outcomes
	if asYAML {
		table = cmd.ErrOrStderr()
		if err := attach.PrintYAML(cmd.OutOrStdout(), moved); err != nil {
			return err
		}
	}
	if err := attach.PrintTable(table, fleet.Format, outcomes, fleet.DryRun); err != nil {
		return err
	}
	isDirect := func(o attach.Outcome) bool { return o.Result == attach.Direct }
	if cmd.Flags().Changed("proxy-url") && !slices.ContainsFunc(outcomes, isDirect) {
		_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Argo CD's own cluster, in-cluster, stays direct.")
	}
	var left []string
	for _, o := range outcomes {
		if o.Result == attach.LeftAlone {
			left = append(left, o.Cluster)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("%d of %d clusters were left alone: %q", len(left), len(outcomes), left)
	}
	return nil
}
