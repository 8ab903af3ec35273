package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

const (
	helpWidth = 120
	// helpAll is the flag that lifts a short help's limit.
	helpAll = "help-all"
	// shortHelpAnnotation holds, on that flag, the names of the flags that are shown without it.
	shortHelpAnnotation = "watchproxy/short-help"
)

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
		help := "help"
		if cmd.Flags().Lookup(helpAll) != nil {
			help = helpAll
		}
		return fmt.Errorf("%w (see `%s --%s`)", err, cmd.CommandPath(), help)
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

// shortenHelp has a command's --help show only the named flags, and gives it --help-all for the rest.
func shortenHelp(cmd *cobra.Command, shown ...string) {
	flag := cmd.Flags().VarPF(helpAllValue{cmd}, helpAll, "", "show every flag")
	flag.NoOptDefVal, flag.Annotations = "true", map[string][]string{shortHelpAnnotation: shown}
}

// helpAllValue sets --help, so that the command is neither checked nor run.
type helpAllValue struct{ cmd *cobra.Command }

func (v helpAllValue) Set(text string) error { return v.cmd.Flags().Set("help", text) }
func (helpAllValue) String() string          { return "false" }
func (helpAllValue) Type() string            { return "bool" }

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
	all, leftOut := cmd.Flags().Lookup(helpAll), 0
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "help" || flag.Name == "version" || flag == all {
			return
		}
		if all != nil && !all.Changed && !slices.Contains(all.Annotations[shortHelpAnnotation], flag.Name) {
			leftOut++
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
	if leftOut > 0 {
		fmt.Fprintf(&help, "\n`%s --%s` shows %d more, for features, limits and timers.\n", cmd.CommandPath(), helpAll, leftOut)
	}
	return help.String()
}
