package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

const helpWidth = 120

const usageTemplate = `Usage:
  {{if .Runnable}}{{.UseLine}}{{else}}{{.CommandPath}} COMMAND{{end}}
{{if .HasExample}}
Examples:
{{.Example}}
{{end}}{{if .HasAvailableSubCommands}}
Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}
{{end}}{{groupedFlags .}}`

func setUpHelp(root *cobra.Command) {
	cobra.EnableCommandSorting = false
	cobra.AddTemplateFunc("groupedFlags", groupedFlags)
	root.SetUsageTemplate(usageTemplate)
	root.SetVersionTemplate("watchproxy {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see `%s --help`)", err, cmd.CommandPath())
	})
	setUpFlags(root)
}

// setUpFlags keeps the flags of a command, and of those below it, in their order, and has their choices completed.
func setUpFlags(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		setUpFlags(sub)
	}
	for _, set := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
		set.SortFlags = false
		set.VisitAll(func(flag *pflag.Flag) { completeChoices(cmd, flag) })
	}
}

// onlyFlags refuses arguments, which are most often a context or a file that lacks its flag.
func onlyFlags(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && cmd.Flags().Changed("cluster-secrets") {
		return fmt.Errorf("%s takes only flags, not %q; put commas between the namespaces of --cluster-secrets",
			cmd.Name(), args[0])
	}
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags, not %q; name a context with --context, and a file with --kubeconfig or --config", cmd.Name(), args[0])
	}
	return nil
}

// completeChoices lets the shell offer the words of a flag whose placeholder is a|b|c.
func completeChoices(cmd *cobra.Command, flag *pflag.Flag) {
	if words := strings.Split(flag.Value.Type(), "|"); len(words) > 1 {
		// This fails only for a flag that another command shares, and has registered already.
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
	}
}

// groupedFlags lists a command's flags under their titles, in the order of their declaration.
func groupedFlags(cmd *cobra.Command) string {
	var titles []string
	groups := map[string]*pflag.FlagSet{}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "help" || flag.Name == "version" {
			return
		}
		title := append(slices.Clone(flag.Annotations[config.GroupAnnotation]), "Flags")[0]
		if groups[title] == nil {
			titles, groups[title] = append(titles, title), pflag.NewFlagSet(title, pflag.ContinueOnError)
			groups[title].SortFlags = false
		}
		groups[title].AddFlag(flag)
	})
	var help strings.Builder
	for _, title := range titles {
		fmt.Fprintf(&help, "\n%s:\n%s", title, groups[title].FlagUsagesWrapped(helpWidth))
	}
	return help.String()
}
