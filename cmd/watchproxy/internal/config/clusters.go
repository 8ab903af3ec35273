package config

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
)

// Kubeconfigs says where the clusters are found.
func (o *Options) Kubeconfigs() fleet.KubeconfigOptions {
	return fleet.KubeconfigOptions{
		Kubeconfig:  o.Kubeconfig,
		Dir:         o.KubeconfigDir,
		Contexts:    o.Contexts,
		AllContexts: o.AllContexts,
	}
}

func (o *Options) secretFlags() []declaration {
	namespace := func(s string) error { return want(len(validation.IsDNS1123Label(s)) == 0, "a namespace's name") }
	variable := func(s string) error {
		name, _, _ := strings.Cut(s, "=")
		return want(len(validation.IsEnvVarName(name)) == 0, "a variable's name")
	}
	return []declaration{
		{
			"cluster-secrets", &list{target: &o.ClusterSecrets, kind: "NAMESPACE", commas: true, check: namespace},
			"also use the clusters in Argo CD's, Flux's and Cluster API's Secrets there; repeatable",
		},
		{
			"cluster-secret-exec", &list{target: &o.ClusterSecretExec, kind: "COMMAND"},
			"an exec plugin that those Secrets may run, with any leading arguments; repeatable",
		},
		{
			"cluster-secret-exec-env", &list{target: &o.ClusterSecretExecEnv, kind: "NAME", commas: true, check: variable},
			"an environment variable that they may give it, or NAME=VALUE for just that value; repeatable",
		},
		{"keep-attached", boolean(&o.KeepAttached), "add the proxy's CA again to Secrets that are written anew, and to new ones"},
	}
}

// SecretOptions says which cluster Secrets are read, and what they may run.
func (o *Options) SecretOptions() fleet.ClusterSecretOptions {
	return fleet.ClusterSecretOptions{
		Namespaces: o.ClusterSecrets, Exec: o.ClusterSecretExec, ExecEnv: o.ClusterSecretExecEnv,
	}
}

// ClusterOptions tunes the way to a cluster, for this release of the program.
func (o *Options) ClusterOptions(version string) cluster.Options {
	return cluster.Options{
		ExecTimeout:           o.ExecTimeout,
		DeadConnectionTimeout: o.DeadConnectionTimeout,
		ReloadInterval:        o.ReloadInterval,
		UserAgent:             "watchproxy/" + version,
	}
}
