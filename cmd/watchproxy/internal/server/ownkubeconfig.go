package server

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/atomicfile"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/token"
)

// ownTokenLifetime outlasts the process, with which the token dies.
const ownTokenLifetime = 10 * 365 * 24 * time.Hour

// ownKubeconfig lets the user who started a proxy on loopback try it, whatever their credential is.
// Its tokens act as the proxy, so they are only ever in a private file, and no other process accepts them.
type ownKubeconfig struct {
	path string
	// bearers are by cluster, so that a request which has lost its path is refused by any other.
	bearers map[string]string
	// resource is one that the user can probably list.
	resource string
	// targets were last written, and file is how that left it.
	targets []clientconfig.Target
	file    os.FileInfo
}

func (s *server) writeOwnKubeconfig() (err error) {
	names := s.clusters.names()
	if s.tokens == nil || !s.listeners.api.onLoopback() || len(names) == 0 {
		return nil
	}
	if s.own.path, err = statedir.Dir(s.Options.StateDir).KubeconfigFile(s.listeners.api.port); err != nil {
		return err
	}
	endpoint, err := s.certificate.localEndpoint(s.listeners.api)
	if err != nil {
		return err
	}
	var targets []clientconfig.Target
	root := s.clusters.AtRoot()
	for _, entry := range s.clusters.Entries() {
		target := clientconfig.Target{Name: entry.Name, Endpoint: endpoint, Namespace: entry.Namespace}
		if target.User.Token, err = s.own.bearerFor(entry.Name); err != nil {
			return err
		}
		if entry.Name != root { // without a prefix, `kubectl get --raw` works too
			target.Endpoint.Server = clientconfig.ClusterURL(endpoint.Server, entry.Name)
		}
		if clientconfig.Leads(entry, root) {
			targets = slices.Insert(targets, 0, target)
		} else {
			targets = append(targets, target)
		}
	}
	s.own.resource = "namespaces"
	if targets[0].Namespace != "" {
		s.own.resource = "pods"
	}
	return s.own.write(targets)
}

// write leaves a file alone that has these targets, and that nobody has touched. Encoding a fleet's is slow.
func (k *ownKubeconfig) write(targets []clientconfig.Target) error {
	now, err := os.Stat(k.path)
	if err == nil && k.file != nil && now.ModTime().Equal(k.file.ModTime()) && now.Size() == k.file.Size() &&
		reflect.DeepEqual(targets, k.targets) {
		return nil
	}
	content, err := clientconfig.Kubeconfig(targets...)
	if err != nil {
		return err
	}
	if err := atomicfile.Replace(k.path, content, 0o600); err != nil {
		return err
	}
	k.targets = targets
	k.file, err = os.Stat(k.path)
	return err
}

func (k *ownKubeconfig) bearerFor(name string) (bearer string, err error) {
	if k.bearers == nil {
		k.bearers = map[string]string{}
	}
	if k.bearers[name] == "" {
		grant := token.Grant{Clusters: []string{name}, Expires: time.Now().Add(ownTokenLifetime)}
		k.bearers[name], _, err = token.IssueForProcess(grant)
	}
	return k.bearers[name], err
}

func (k *ownKubeconfig) printCommand(out io.Writer) {
	if k.path != "" {
		_, _ = fmt.Fprintf(out, "\nTry it:\n  kubectl --kubeconfig %s get %s\n\n", shellWord(k.path), k.resource)
	}
}

// remove must come while the port is still ours: after that, the file may be the next proxy's.
func (k *ownKubeconfig) remove() {
	if k.path != "" {
		_ = os.Remove(k.path)
	}
}

var plainWord = regexp.MustCompile(`^[\w/.:@+=-]+$`)

func shellWord(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows":
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
