package files

import (
	"fmt"
	"os"
	"sync"

	"k8s.io/client-go/tools/clientcmd"
)

// storedLogin is the auth-provider of one user in one kubeconfig. Clusters store refreshed tokens through it,
// and hold the file's lock while they refresh.
type storedLogin struct {
	*sync.Mutex
	path, user string
}

// Stored returns the provider's config as the file has it now, or nil.
func (l storedLogin) Stored() map[string]string {
	if l.checkRegular() != nil {
		return nil
	}
	config, err := clientcmd.LoadFromFile(l.path)
	if err != nil || config.AuthInfos[l.user] == nil || config.AuthInfos[l.user].AuthProvider == nil {
		return nil
	}
	return config.AuthInfos[l.user].AuthProvider.Config
}

// Persist rewrites the file by kubectl's own code, and so respects kubectl's lock file.
func (l storedLogin) Persist(config map[string]string) error {
	if err := l.checkRegular(); err != nil {
		return err
	}
	// A parser's error may quote the file.
	if l.Stored() == nil {
		return fmt.Errorf("%s no longer has an auth-provider for user %q", l.path, l.user)
	}
	file := &clientcmd.ClientConfigLoadingRules{ExplicitPath: l.path, Precedence: []string{l.path}}
	return clientcmd.PersisterForUser(file, l.user).Persist(config)
}

// checkRegular keeps a pipe from being read a second time, which could block.
func (l storedLogin) checkRegular() error {
	info, err := os.Stat(l.path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", l.path)
	}
	return err
}
