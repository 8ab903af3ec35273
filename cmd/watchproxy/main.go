// Command watchproxy is a reverse proxy for Kubernetes APIs that shares and resumes watches.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

func main() {
	if err := newRootCommand().ExecuteContext(untilSignal()); err != nil {
		fmt.Fprintln(os.Stderr, "watchproxy:", oneLine(err.Error()))
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "watchproxy",
		Short: "A reverse proxy for Kubernetes APIs that shares and resumes watches",
		Long: `watchproxy stands between consumers and Kubernetes APIs. It shares their watches, resumes
them when a connection breaks, and fills in the endpoints that a bare API lacks.
A consumer changes its server URL and CA, and none of its code.`,
		Version:       release(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := config.NewCommandLine()
	root.PersistentFlags().AddFlagSet(flags.Shared())
	root.AddCommand(newServeCommand(flags), newKubeconfigCommand(flags), newRevokeCommand(flags), newArgoCDCommand(flags), newFluxCommand(flags),
		newDoctorCommand(flags), newStatusCommand(flags), newTopCommand(flags), newVersionCommand())
	setUpHelp(root)
	return root
}

// untilSignal ends at the first SIGINT, SIGTERM or SIGHUP. The second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(1)
	}()
	return ctx
}

// oneLine joins the lines that libraries put in their errors.
func oneLine(message string) string {
	var lines []string
	for line := range strings.Lines(message) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, " ")
}
