package clustersecret

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Argo CD's name and URL for the cluster that it runs in. It reaches that one with its pod's own CA,
// whatever a Secret says, so no Secret of that cluster is served or attached.
const (
	InClusterName   = "in-cluster"
	inClusterServer = "https://kubernetes.default.svc"
)

// ExecExtension is the kubeconfig extension of a cluster that holds its exec plugin's configuration.
const ExecExtension = "client.authentication.k8s.io/exec"

const argoTypeLabel = "argocd.argoproj.io/secret-type"

// ArgoCD is the format of Argo CD's cluster Secrets.
var ArgoCD = &Format{
	Command: "argocd", Secrets: "Argo CD's cluster Secrets",
	Name: argoName, Access: argoAccess, Attach: attachArgoCD, Detach: detachArgoCD,
}

func argoName(s *Secret) string { return cmp.Or(string(s.Data["name"]), s.Name) }

// IsInCluster reports whether a Secret is one of Argo CD's, with the name or the URL of Argo CD's own cluster.
func IsInCluster(s *Secret) bool {
	return s.Labels[argoTypeLabel] == "cluster" && (argoName(s) == InClusterName || argoServer(s) == inClusterServer)
}

func argoServer(s *Secret) string { return strings.TrimRight(string(s.Data["server"]), "/") }

// argoConfig is the JSON under the key "config".
type argoConfig struct {
	Username           string `json:"username"`
	Password           string `json:"password"`
	BearerToken        string `json:"bearerToken"`
	ProxyURL           string `json:"proxyUrl"`
	DisableCompression bool   `json:"disableCompression"`
	TLS                struct {
		Insecure   bool   `json:"insecure"`
		ServerName string `json:"serverName"`
		CAData     []byte `json:"caData"`
		CertData   []byte `json:"certData"`
		KeyData    []byte `json:"keyData"`
	} `json:"tlsClientConfig"`
	AWS  *argoAWS  `json:"awsAuthConfig"`
	Exec *argoExec `json:"execProviderConfig"`
}

type argoAWS struct {
	ClusterName string `json:"clusterName"`
	RoleARN     string `json:"roleARN"`
	Profile     string `json:"profile"`
}

type argoExec struct {
	Command            string            `json:"command"`
	Args               []string          `json:"args"`
	Env                map[string]string `json:"env"`
	APIVersion         string            `json:"apiVersion"`
	ProvideClusterInfo bool              `json:"provideClusterInfo"`
	Config             json.RawMessage   `json:"config"`
}

func parseArgoConfig(document []byte) (argoConfig, error) {
	var config argoConfig
	if len(document) == 0 {
		return config, nil
	}
	err := json.Unmarshal(document, &config)
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrongType.Field != "" {
		return config, fmt.Errorf(`%s in its "config" has the wrong type`, wrongType.Field)
	}
	if err != nil { // its text may quote the Secret
		return config, errors.New(`its "config" is not a JSON object with certificates in base64`)
	}
	return config, nil
}

func argoAccess(s *Secret) (Access, error) {
	access := Access{Cluster: clientcmdapi.Cluster{Server: argoServer(s)}}
	document, added, err := directConfig(s)
	if err != nil {
		return access, err
	}
	access.Added = added
	config, err := parseArgoConfig(document)
	if err != nil {
		return access, err
	}
	cluster, user := &access.Cluster, &access.User
	cluster.ProxyURL, cluster.DisableCompression = config.ProxyURL, config.DisableCompression
	cluster.InsecureSkipTLSVerify, cluster.TLSServerName = config.TLS.Insecure, config.TLS.ServerName
	cluster.CertificateAuthorityData = config.TLS.CAData
	user.ClientCertificateData, user.ClientKeyData = config.TLS.CertData, config.TLS.KeyData
	switch { // in Argo CD's order
	case config.AWS != nil:
		user.Exec = config.AWS.exec()
	case config.Exec != nil:
		user.Exec = config.Exec.exec()
		if config.Exec.Config != nil {
			cluster.Extensions = map[string]runtime.Object{ExecExtension: &runtime.Unknown{Raw: config.Exec.Config}}
		}
	default:
		user.Token, user.Username, user.Password = config.BearerToken, config.Username, config.Password
	}
	return access, nil
}

// exec is the plugin that Argo CD runs for this configuration.
func (a *argoAWS) exec() *clientcmdapi.ExecConfig {
	plugin := argoExec{
		Command: "argocd-k8s-auth", Args: []string{"aws", "--cluster-name", a.ClusterName},
		APIVersion: "client.authentication.k8s.io/v1beta1",
	}
	if a.RoleARN != "" {
		plugin.Args = append(plugin.Args, "--role-arn", a.RoleARN)
	}
	if a.Profile != "" {
		plugin.Args = append(plugin.Args, "--profile", a.Profile)
	}
	return plugin.exec()
}

func (e *argoExec) exec() *clientcmdapi.ExecConfig {
	config := &clientcmdapi.ExecConfig{
		Command: e.Command, Args: e.Args, APIVersion: e.APIVersion, ProvideClusterInfo: e.ProvideClusterInfo,
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) { // in one order, or each reading would look like a change
		config.Env = append(config.Env, clientcmdapi.ExecEnvVar{Name: name, Value: e.Env[name]})
	}
	return config
}
