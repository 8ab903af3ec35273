package clustersecret

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/internal/cabundle"
)

const clusterNameLabel = "cluster.x-k8s.io/cluster-name"

// PrintedPrefix begins the name of each Secret that `watchproxy kubeconfig` prints. Those lead to the proxy already.
const PrintedPrefix = "watchproxy-"

// Kubeconfig is the format of the Secrets that Flux reads, and Cluster API writes.
var Kubeconfig = &Format{
	Command: "flux",
	Secrets: "the kubeconfig Secrets that Flux reads",
	Name:    func(s *Secret) string { return cmp.Or(strings.TrimSuffix(s.Name, "-kubeconfig"), s.Name) },
	Access:  kubeconfigAccess,
	Attach:  attachKubeconfig,
	Detach:  detachKubeconfig,
}

// IsClusterAPI goes by the name and the label. The type differs among providers, and is shared by a cluster's other
// Secrets, such as its CA's key.
func IsClusterAPI(s *Secret) bool {
	name := s.Labels[clusterNameLabel]
	return name != "" && s.Name == name+"-kubeconfig"
}

func isKubeconfig(s *Secret) bool {
	return !strings.HasPrefix(s.Name, PrintedPrefix) && kubeconfigKey(s) != ""
}

// kubeconfigKey returns the first key that holds a kubeconfig, or "". Flux's default keys come first.
func kubeconfigKey(s *Secret) string {
	for _, key := range append([]string{"value", "value.yaml"}, slices.Sorted(maps.Keys(s.Data))...) {
		if !bytes.Contains(s.Data[key], []byte("clusters")) {
			continue
		}
		if config, err := clientcmd.Load(s.Data[key]); err == nil && len(config.Clusters) > 0 {
			return key
		}
	}
	return ""
}

func loadKubeconfig(s *Secret) (Edit, *clientcmdapi.Config, error) {
	key := kubeconfigKey(s)
	config, err := clientcmd.Load(s.Data[key])
	if key == "" || err != nil { // its text may quote the Secret
		return Edit{}, nil, errors.New(`its "value" is not a kubeconfig`)
	}
	return Edit{key, s.Data[key]}, config, nil
}

func kubeconfigAccess(s *Secret) (Access, error) {
	_, config, err := loadKubeconfig(s)
	if err != nil {
		return Access{}, err
	}
	current := config.CurrentContext
	if current == "" && len(config.Contexts) == 1 {
		current = slices.Collect(maps.Keys(config.Contexts))[0]
	}
	context := config.Contexts[current]
	if context == nil {
		return Access{}, errors.New("its kubeconfig has no current context")
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	if cluster == nil {
		return Access{}, errors.New("its kubeconfig does not define the current context's cluster")
	}
	access := Access{Cluster: *cluster}
	access.Cluster.CertificateAuthorityData, access.Added.CAs = cabundle.Split(cluster.CertificateAuthorityData)
	if user == nil && context.AuthInfo != "" {
		return access, errors.New("its kubeconfig does not define the current context's user")
	}
	if user != nil {
		access.User = *user
	}
	return access, nil
}

// attachKubeconfig leaves a cluster with no CA of its own as it is: one of ours would take the place of the system's.
func attachKubeconfig(s *Secret, proxy Proxy) (Edit, error) {
	access, err := kubeconfigAccess(s)
	if err != nil {
		return Edit{}, err
	}
	return editBundles(s, func(own []byte) []byte {
		if len(own) == 0 || !bytes.Equal(own, access.Cluster.CertificateAuthorityData) {
			return own
		}
		return cabundle.Add(own, proxy.CA)
	})
}

func detachKubeconfig(s *Secret) (Edit, error) {
	return editBundles(s, func(own []byte) []byte { return own })
}

// editBundles gives each cluster of a kubeconfig the CAs that next makes of its own. It edits the text, so that all
// else stays as its author wrote it, unless the base64 is folded or escaped.
func editBundles(s *Secret, next func(own []byte) []byte) (Edit, error) {
	edit, config, err := loadKubeconfig(s)
	if err != nil {
		return edit, err
	}
	var pairs []string
	for _, cluster := range config.Clusters {
		old := cluster.CertificateAuthorityData
		own, _ := cabundle.Split(old)
		cluster.CertificateAuthorityData = next(own)
		if !bytes.Equal(old, cluster.CertificateAuthorityData) {
			encode := base64.StdEncoding.EncodeToString
			pairs = append(pairs, encode(old), encode(cluster.CertificateAuthorityData))
		}
	}
	if pairs == nil {
		return edit, nil
	}
	edit.Value = []byte(strings.NewReplacer(pairs...).Replace(string(edit.Value)))
	if edited, err := clientcmd.Load(edit.Value); err != nil || !reflect.DeepEqual(edited, config) {
		edit.Value, err = clientcmd.Write(*config)
		return edit, err
	}
	return edit, nil
}
