package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/fleet"
)

// loadChosen returns the clusters that a command is about. A proxy serves all of --kubeconfig-dir and of its Secrets,
// but here the command line narrows that: a credential that nobody asked for must not be printed.
func loadChosen(cmd *cobra.Command, options *config.Options) ([]fleet.Entry, error) {
	given := cmd.Flags().Changed
	if given("context") && len(options.Contexts) == 0 {
		return nil, errors.New("--context needs a context's name") // as from an unset shell variable
	}
	kubeconfigs := fleet.NewKubeconfigs(options.Kubeconfigs())
	switch {
	case given("cluster-secrets"):
		return loadWithSecrets(cmd, options)
	case len(options.ClusterSecrets) > 0 && !given("context") && !given("kubeconfig"):
		return loadWithSecrets(cmd, options, kubeconfigs)
	}
	entries, err := fleet.Load(kubeconfigs)
	if err != nil {
		return nil, err
	}
	if given("context") {
		entries = slices.DeleteFunc(entries, func(e fleet.Entry) bool {
			return !slices.Contains(options.Contexts, e.Name)
		})
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s holds no kubeconfig", options.KubeconfigDir)
	}
	return entries, nil
}

// loadWithSecrets returns the clusters of the Secrets and of the other sources, named as a proxy would name them.
func loadWithSecrets(cmd *cobra.Command, options *config.Options, others ...fleet.Source) ([]fleet.Entry, error) {
	if len(options.ClusterSecrets) == 0 {
		return nil, errors.New("--cluster-secrets needs a namespace")
	}
	holder, err := home.Open(options.Kubeconfigs(), options.ClusterOptions(release()))
	if err != nil {
		return nil, err
	}
	defer holder.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), secretsTimeout)
	defer cancel()
	secrets := fleet.NewClusterSecrets(holder.Cluster, options.SecretOptions())
	if err := secrets.List(ctx); err != nil {
		return nil, err
	}
	entries, err := fleet.Load(append(others, secrets)...)
	if len(entries) == 0 {
		return nil, errors.Join(fmt.Errorf("there is no cluster Secret in %q", options.ClusterSecrets), err)
	}
	if err != nil { // each line is about one cluster
		for line := range strings.Lines(err.Error()) {
			warn(cmd, line)
		}
	}
	return entries, nil
}

// pickClusters returns the entries with these names, each of which must be there.
func pickClusters(entries []fleet.Entry, names []string) ([]fleet.Entry, error) {
	entries = slices.DeleteFunc(entries, func(e fleet.Entry) bool { return !slices.Contains(names, e.Name) })
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(entries, func(e fleet.Entry) bool { return e.Name == name })
	})
	if len(missing) > 0 {
		return nil, fmt.Errorf("--cluster: there is no cluster named %q", missing)
	}
	return entries, nil
}

func warn(cmd *cobra.Command, message string) {
	_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", oneLine(message))
}
