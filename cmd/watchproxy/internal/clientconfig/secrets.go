package clientconfig

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

type secret struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string            `json:"name"`
		Namespace string            `json:"namespace"`
		Labels    map[string]string `json:"labels,omitempty"`
	} `json:"metadata"`
	Type       string            `json:"type"`
	StringData map[string]string `json:"stringData"`
}

// argoConfig is the "config" key of an Argo CD cluster Secret.
type argoConfig struct {
	Username           string    `json:"username,omitempty"`
	Password           string    `json:"password,omitempty"`
	BearerToken        string    `json:"bearerToken,omitempty"`
	Exec               *argoExec `json:"execProviderConfig,omitempty"`
	DisableCompression bool      `json:"disableCompression,omitempty"`
	TLSClientConfig    struct {
		Insecure bool   `json:"insecure"`
		CAData   []byte `json:"caData,omitempty"`
		CertData []byte `json:"certData,omitempty"`
		KeyData  []byte `json:"keyData,omitempty"`
	} `json:"tlsClientConfig"`
}

type argoExec struct {
	Command            string            `json:"command"`
	Args               []string          `json:"args,omitempty"`
	Env                map[string]string `json:"env,omitempty"`
	APIVersion         string            `json:"apiVersion"`
	InstallHint        string            `json:"installHint,omitempty"`
	ProvideClusterInfo bool              `json:"provideClusterInfo,omitempty"`
	Config             runtime.Object    `json:"config,omitempty"`
}

// execExtension names the extension of a cluster that an exec plugin is given.
const execExtension = clustersecret.ExecExtension

func argoExecOf(t Target) *argoExec {
	plugin := t.User.Exec
	if plugin == nil {
		return nil
	}
	exec := &argoExec{
		Command: plugin.Command, Args: plugin.Args, Env: map[string]string{}, APIVersion: plugin.APIVersion,
		InstallHint: plugin.InstallHint, ProvideClusterInfo: plugin.ProvideClusterInfo,
		Config: t.Endpoint.Extensions[execExtension],
	}
	for _, variable := range plugin.Env {
		exec.Env[variable.Name] = variable.Value
	}
	return exec
}

// unusedByArgoCD names what a target has that an Argo CD Secret has no place for, and Argo CD no use.
func unusedByArgoCD(t Target) []string {
	var fields []string
	if t.Namespace != "" {
		fields = append(fields, fmt.Sprintf("the default namespace %q", t.Namespace))
	}
	for owner, extensions := range map[string]map[string]runtime.Object{
		"cluster": t.Endpoint.Extensions, "user": t.User.Extensions, "context": t.ContextExtensions,
	} {
		for name := range extensions {
			if name != execExtension {
				fields = append(fields, fmt.Sprintf("the %s's extension %q", owner, name))
			}
		}
	}
	slices.Sort(fields)
	return fields
}

// argoCD returns a cluster Secret for each target. The namespace is Argo CD's usual one if it is empty.
func argoCD(namespace string, targets ...Target) ([]byte, error) {
	labels := map[string]string{"argocd.argoproj.io/secret-type": "cluster"}
	return secrets(cmp.Or(namespace, "argocd"), labels, targets, func(t Target) (map[string]string, error) {
		config := argoConfig{
			Username: t.User.Username, Password: t.User.Password, BearerToken: t.User.Token,
			Exec: argoExecOf(t), DisableCompression: t.Endpoint.DisableCompression,
		}
		config.TLSClientConfig.CAData = t.Endpoint.CertificateAuthorityData
		config.TLSClientConfig.CertData, config.TLSClientConfig.KeyData = t.User.ClientCertificateData, t.User.ClientKeyData
		encoded, err := json.MarshalIndent(config, "", "  ")
		return map[string]string{
			"name": argoName(t.Name), "server": t.Endpoint.Server, "config": string(encoded) + "\n",
		}, err
	})
}

// argoName is never Argo CD's name for its own cluster, whose Applications such a Secret would take over.
func argoName(cluster string) string {
	if cluster == clustersecret.InClusterName {
		return "watchproxy-" + cluster
	}
	return cluster
}

// flux returns a kubeconfig Secret for each target. The namespace is Flux's usual one if it is empty.
func flux(namespace string, targets ...Target) ([]byte, error) {
	return secrets(cmp.Or(namespace, "flux-system"), nil, targets, func(t Target) (map[string]string, error) {
		if t.User.Exec != nil {
			return nil, errors.New("it runs an exec plugin, and Flux needs a credential inline")
		}
		kubeconfig, err := Kubeconfig(t)
		return map[string]string{"value": string(kubeconfig)}, err
	})
}

func secrets(namespace string, labels map[string]string, targets []Target, data func(Target) (map[string]string, error)) ([]byte, error) {
	var documents []string
	for _, t := range targets {
		s := secret{APIVersion: "v1", Kind: "Secret", Type: "Opaque"}
		s.Metadata.Name, s.Metadata.Namespace, s.Metadata.Labels = secretName(t.Name), namespace, labels
		var err error
		t.User, err = portableUser(t.User)
		if err == nil {
			s.StringData, err = data(t)
		}
		if err != nil {
			return nil, unusable(t.Name, err)
		}
		document, err := yaml.Marshal(s)
		if err != nil {
			return nil, err
		}
		documents = append(documents, string(document))
	}
	return []byte(strings.Join(documents, "---\n")), nil
}

func unusable(context string, why error) error {
	return fmt.Errorf("the credential of context %q can't be kept: %w; "+
		"give --kubeconfig one with a token, or have a token issued with --as USER or --as-proxy", context, why)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// secretName is valid for any context name. A hash keeps names such as a/b and a-b apart.
func secretName(cluster string) string {
	const longest = 40
	name := notInName.ReplaceAllString(strings.ToLower(cluster), "-")
	if name = strings.Trim(name[max(0, len(name)-longest):], "-"); name != cluster {
		hash := sha256.Sum256([]byte(cluster))
		name = strings.TrimPrefix(fmt.Sprintf("%s-%x", name, hash[:4]), "-")
	}
	return clustersecret.PrintedPrefix + name
}
