package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/doctor"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
)

func newDoctorCommand(flags *config.CommandLine) *cobra.Command {
	checks := doctor.Options{NewShim: newShim}
	output := "text"
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check each cluster, and say what is wrong and how to mend it",
		Long: `Check each cluster with the proxy's own credential, and say what is wrong and how to mend it.
It needs no running proxy and changes nothing. The exit code is 1 if there is a fault.`,
		Example: `  watchproxy doctor --all-contexts

  # What would Argo CD's service account run into?
  watchproxy doctor --for argocd --as system:serviceaccount:kube-system:argocd-manager

  # The same for each of Argo CD's cluster Secrets, in the namespaces that it is limited to
  watchproxy doctor --for argocd --cluster-secrets argocd

  # Let the proxy share the watches of two resources, and no others
  watchproxy doctor --resource pods,deployments.apps`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := runDoctor(cmd, flags, checks)
			if err != nil {
				return err
			}
			if output == "json" {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				err = encoder.Encode(report)
			} else {
				err = report.WriteText(cmd.OutOrStdout())
			}
			switch {
			case err != nil || report.OK:
				return err
			case report.Faulty() == 0:
				return errors.New("the proxy's own certificate has a fault")
			}
			return fmt.Errorf("clusters with a fault: %d of %d", report.Faulty(), len(report.Clusters))
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.Var(config.Choice(&checks.For, doctor.ArgoCD, doctor.Flux), "for", "check what this consumer needs, in place of what the proxy needs")
	set.StringVar(&checks.As, "as", "", "check that the proxy may act as this `USER`, and check --for as that user")
	set.StringArrayVar(&checks.AsGroups, "as-group", nil, "a `GROUP` of that user; repeatable")
	set.StringSliceVar((*[]string)(&checks.Resources), "resource", nil, "check only this `RESOURCE[.GROUP]`, which must then be usable; repeatable globs")
	set.StringVarP(&checks.Namespace, "namespace", "n", "", "check rights in this `NAMESPACE`, not cluster-wide")
	set.DurationVar(&checks.Timeout, "timeout", 30*time.Second, "how long all the checks may take")
	set.VarP(config.Choice(&output, "text", "json"), "output", "o", "the form of the report")
	set.AddFlagSet(flags.Pick("mode", "assume", "no-cache", "cache-secrets", "hide", "hide-unlistable", "disable-shim", "server-version", "api-group", "exec-timeout"))
	set.AddFlagSet(flags.Pick("endpoint", "cluster-secrets", "cluster-secret-exec", "cluster-secret-exec-env"))
	return cmd
}

func runDoctor(cmd *cobra.Command, flags *config.CommandLine, checks doctor.Options) (doctor.Report, error) {
	options, err := flags.Resolve()
	if err := errors.Join(err, checks.Validate()); err != nil {
		return doctor.Report{}, err
	}
	logging.Capture(zerolog.Nop())
	entries, err := loadChosen(cmd, options)
	if err != nil {
		return doctor.Report{}, err
	}
	checks.Cluster, checks.Settings = options.ClusterOptions(release()), options.Cluster
	checks.Views = options.Views
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	sole := ""
	if len(names) == 1 {
		sole = names[0]
	}
	if err := options.CheckSole(names, sole); err != nil {
		return doctor.Report{}, err
	}
	checks.Endpoints = func(name string) []string { return options.Endpoints(name, sole) }
	report := doctor.Run(cmd.Context(), entries, checks)
	if options.TLSCertFile != "" {
		report.CheckCertificate(options.TLSCertFile, options.TLSKeyFile, options.TLSHosts)
	}
	return report, cmd.Context().Err() // an interrupted check has found nothing
}

func newShim(c *cluster.Cluster, s settings.Cluster) doctor.Shim {
	return shim.New(shim.Options{Cluster: c.Name(), Identity: c.Identity(), Settings: s, Own: c.AsProxy(), Metrics: metrics.New()})
}
