package clientconfig

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"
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
	Username        string    `json:"username,omitempty"`
	Password        string    `json:"password,omitempty"`
	BearerToken     string    `json:"bearerToken,omitempty"`
	Exec            *argoExec `json:"execProviderConfig,omitempty"`
	TLSClientConfig struct {
		Insecure bool   `json:"insecure"`
		CAData   []byte `json:"caData,omitempty"`
	} `json:"tlsClientConfig"`
}

type argoExec struct {
	Command    string            `json:"command"`
	Args       []string          `json:"args,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	APIVersion string            `json:"apiVersion"`
}

// argoCD returns a cluster Secret for each target. The namespace is Argo CD's usual one if it is empty.
func argoCD(namespace string, targets ...Target) ([]byte, error) {
	labels := map[string]string{"argocd.argoproj.io/secret-type": "cluster"}
	return secrets(cmp.Or(namespace, "argocd"), labels, targets, func(t Target) (map[string]string, error) {
		if t.User.Impersonate != "" {
			// Dropping it would hand Argo CD the rights of the credential itself.
			return nil, fmt.Errorf("it impersonates %q, which an Argo CD Secret can't say", t.User.Impersonate)
		}
		config := argoConfig{Username: t.User.Username, Password: t.User.Password, BearerToken: t.User.Token}
		config.TLSClientConfig.CAData = t.Endpoint.CertificateAuthorityData
		if plugin := t.User.Exec; plugin != nil {
			config.Exec = &argoExec{Command: plugin.Command, Args: plugin.Args, APIVersion: plugin.APIVersion, Env: map[string]string{}}
			for _, variable := range plugin.Env {
				config.Exec.Env[variable.Name] = variable.Value
			}
		}
		encoded, err := json.MarshalIndent(config, "", "  ")
		return map[string]string{"name": t.Name, "server": t.Endpoint.Server, "config": string(encoded) + "\n"}, err
	})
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
		err := inline(&t.User)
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

// inline leaves no reference to a file of this host, which a pod elsewhere would not have.
func inline(user *clientcmdapi.AuthInfo) error {
	if user.AuthProvider != nil {
		return errors.New("it uses an auth-provider, which can't run from a Secret")
	}
	if user.TokenFile == "" {
		return nil
	}
	content, err := os.ReadFile(user.TokenFile)
	user.Token, user.TokenFile = strings.TrimSpace(string(content)), ""
	return err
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
	return "watchproxy-" + name
}
