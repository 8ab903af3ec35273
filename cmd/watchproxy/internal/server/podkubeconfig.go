package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/atomicfile"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/internal/apipath"
)

// podKubeconfigHeader marks a file as ours to replace.
const podKubeconfigHeader = "# Written by watchproxy serve --write-kubeconfig.\n"

// writePodKubeconfig points another container of the pod at the proxy, with that container's own token.
// It names only the cluster at the root, or a sole one: a pod's token must not be sent to any other.
func (s *server) writePodKubeconfig() error {
	path := s.Options.WriteKubeconfig
	if path == "" {
		return nil
	}
	root := s.clusters.AtRoot()
	if names := s.clusters.names(); root == "" && len(names) == 1 && s.clusters.secrets == nil {
		s.podCluster = cmp.Or(s.podCluster, names[0])
	}
	s.podCluster = cmp.Or(root, s.podCluster)
	target := clientconfig.Target{Name: s.podCluster}
	if target.Name == "" {
		return errors.New("write-kubeconfig needs to know the pod's own cluster; name it with default-cluster")
	}
	if old, _ := os.ReadFile(path); len(old) > 0 && !bytes.HasPrefix(old, []byte(podKubeconfigHeader)) {
		return fmt.Errorf("write-kubeconfig won't replace %s, which it did not write; name a new file", path)
	}
	var err error
	if target.Endpoint, err = s.certificate.localEndpoint(s.listeners.api); err != nil {
		return err
	}
	if root == "" {
		target.Endpoint.Server = clientconfig.ClusterURL(target.Endpoint.Server, target.Name)
	}
	if view := s.Options.PodView; view != "" {
		target.Endpoint.Server += apipath.ViewsRoot + view
	}
	if target.User.TokenFile, err = filepath.Abs(s.Options.PodTokenFile); err != nil {
		return err
	}
	namespace, _ := os.ReadFile(filepath.Join(filepath.Dir(target.User.TokenFile), "namespace")) // optional
	target.Namespace = strings.TrimSpace(string(namespace))
	content, err := clientconfig.Kubeconfig(target)
	if err != nil {
		return err
	}
	// Neither file holds a secret, and the other container may run as any user.
	// The CA also stands alone, for clients that read no kubeconfig, or no tokenFile in one.
	if err := atomicfile.Replace(path+".ca.crt", target.Endpoint.CertificateAuthorityData, 0o644); err != nil {
		return err
	}
	return atomicfile.Replace(path, append([]byte(podKubeconfigHeader), content...), 0o644)
}
