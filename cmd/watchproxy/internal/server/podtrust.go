package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/atomicfile"
	"github.com/watchproxy/watchproxy/internal/cabundle"
)

// writePodTrust keeps the files by which another container of the pod trusts the proxy where no Secret can say so.
// The folder certs is for its SSL_CERT_DIR. The folder serviceaccount takes the place of its own, since a kubelet
// can't add to ca.crt: it is a copy, which follows the token and the cluster's CA.
func (s *server) writePodTrust() error {
	dir := s.Options.WritePodTrust
	if dir == "" {
		return nil
	}
	home, ours := s.attachments.now.Load().home, s.attachments.pod.CertificatePEM()
	if home == nil {
		return fmt.Errorf("write-pod-trust needs the pod's own cluster, %q, to be served", s.attachments.home)
	}
	ca, caErr := home.CAData, error(nil)
	if len(ca) == 0 {
		ca, caErr = os.ReadFile(home.CAFile)
	}
	token, tokenErr := os.ReadFile(s.Options.PodTokenFile)
	if err := errors.Join(caErr, tokenErr); err != nil {
		return fmt.Errorf("write-pod-trust can't read the pod's service account: %w", err)
	}
	namespace, _ := os.ReadFile(filepath.Join(filepath.Dir(s.Options.PodTokenFile), "namespace")) // optional
	for name, content := range map[string][]byte{
		"certs/watchproxy.crt":     ours,
		"serviceaccount/ca.crt":    cabundle.Add(ca, ours),
		"serviceaccount/token":     token,
		"serviceaccount/namespace": namespace,
	} {
		// The other container may run as any user. The token is its own, and only it mounts these files.
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return fmt.Errorf("write-pod-trust: %w", err)
		}
		if err := atomicfile.Replace(path, content, 0o644); err != nil {
			return fmt.Errorf("write-pod-trust: %w", err)
		}
	}
	return nil
}
