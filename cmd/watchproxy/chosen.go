package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/fleet"
)

// loadChosen returns the clusters that a command is about. A proxy serves all of --kubeconfig-dir,
// but here --context picks from that too: a credential that nobody asked for must not be printed.
func loadChosen(cmd *cobra.Command, options *config.Options) ([]fleet.Entry, error) {
	named := cmd.Flags().Changed("context")
	if named && len(options.Contexts) == 0 {
		return nil, errors.New("--context needs a context's name") // as from an unset shell variable
	}
	entries, err := fleet.Load(fleet.NewKubeconfigs(options.Kubeconfigs()))
	if err != nil {
		return nil, err
	}
	if named {
		entries = slices.DeleteFunc(entries, func(e fleet.Entry) bool {
			return !slices.Contains(options.Contexts, e.Name)
		})
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s holds no kubeconfig", options.KubeconfigDir)
	}
	return entries, nil
}
