// Package cli tests the commands, files and admin endpoints of the built binary.
package cli

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

const quickReload = "--reload-interval=50ms"

// replace swaps a file's content in one step, as a kubelet does.
func replace(t *testing.T, path string, content []byte) {
	t.Helper()
	bed.Check(t, os.WriteFile(path+".new", content, 0o600))
	bed.Check(t, os.Rename(path+".new", path))
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	bed.Check(t, err)
	return content
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, each := range unwanted {
		if strings.Contains(text, each) {
			t.Errorf("%q is in:\n%s", each, text)
		}
	}
}

// fixture is the shared cluster, and a namespace in it with one ConfigMap, "first".
type fixture struct {
	*bed.Cluster
	direct          *bed.Client
	namespace, path string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	f := fixture{Cluster: bed.Shared(t)}
	f.direct = f.Client(bed.Admin)
	f.namespace = f.direct.NewNamespace()
	f.path = bed.ConfigMaps(f.namespace)
	f.direct.Create(f.path, bed.ConfigMap("first", "1"))
	return f
}

func (f fixture) context(name string, user bed.User) bed.KubeContext {
	return bed.KubeContext{Name: name, Endpoint: f.Endpoint, User: user}
}

// reader returns a user who may read the namespace's ConfigMaps, and nothing else.
func (f fixture) reader() bed.User {
	user := f.NewUser()
	f.direct.Grant(user, f.namespace, bed.Read("configmaps"))
	return user
}

// watch returns an open watch that has had its initial event.
func (f fixture) watch(client *bed.Client) *bed.Watch {
	watch := client.Watch(f.path)
	watch.Expect(bed.Added, "first")
	return watch
}

// stillDelivers proves that a watch from before has not ended.
func (f fixture) stillDelivers(watch *bed.Watch) {
	name := bed.UniqueName("later")
	f.direct.Create(f.path, bed.ConfigMap(name, "1"))
	watch.Expect(bed.Added, name)
}

// unreachable is a cluster that refuses every connection.
func unreachable(t *testing.T, name string) bed.KubeContext {
	return bed.KubeContext{Name: name, Endpoint: bed.Endpoint{URL: "https://" + bed.FreeAddress(t)}, User: bed.Reader}
}

func waitCode(t *testing.T, client *bed.Client, path string, want int) {
	t.Helper()
	bed.WaitFor(t, "the status of "+path, want, func() int { return client.Do(http.MethodGet, path, nil).Code })
}

func waitBody(t *testing.T, client *bed.Client, path, want string) {
	t.Helper()
	bed.Eventually(t, func() error {
		if body := string(client.Do(http.MethodGet, path, nil).Body); !strings.Contains(body, want) {
			return fmt.Errorf("no %q in %s", want, body)
		}
		return nil
	})
}
