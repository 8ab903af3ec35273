// Package upstream_test covers the proxy's way to its clusters: kubeconfigs, credentials and fleets.
package upstream_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

// quick shortens the waits for files and retries. Later arguments win.
func quick(args ...string) []string {
	return append([]string{"--reload-interval=50ms", "--max-backoff=100ms"}, args...)
}

func start(t *testing.T, kubeconfig string, args ...string) *bed.Proxy {
	t.Helper()
	return bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: quick(args...)})
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	bed.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	bed.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

// asProxy is a client of one cluster that has the proxy's own rights there.
func asProxy(t *testing.T, proxy *bed.Proxy, name string) *bed.Client {
	return bed.NewClient(t, proxy.Cluster(name), proxy.Issue("--context="+name, "--as-proxy"))
}

// witness is a shared watch that must never notice anything.
type witness struct {
	t      *testing.T
	direct *bed.Client
	path   string
	watch  *bed.Watch
}

func newWitness(t *testing.T, through *bed.Client) *witness {
	t.Helper()
	w := &witness{t: t, direct: bed.Shared(t).Client(bed.Admin)}
	w.path = bed.ConfigMaps(w.direct.NewNamespace())
	if w.watch = through.Watch(w.path); w.watch.Source() != "cache" {
		t.Fatalf("the watch is from %s, because of %s", w.watch.Source(), w.watch.Reason())
	}
	w.isUndisturbed()
	return w
}

// isUndisturbed writes an object, which must be the next event.
func (w *witness) isUndisturbed() {
	w.t.Helper()
	name := bed.UniqueName("next")
	w.direct.Create(w.path, bed.ConfigMap(name, "x"))
	w.watch.Expect(bed.Added, name)
}

// answers waits until a GET gets the code, with all the words in its body.
func answers(t *testing.T, client *bed.Client, path string, code int, words ...string) (response *bed.Response) {
	t.Helper()
	bed.Eventually(t, func() error {
		response = client.Do(http.MethodGet, path, nil)
		ok := response.Code == code
		for _, word := range words {
			ok = ok && strings.Contains(string(response.Body), word)
		}
		if !ok {
			return fmt.Errorf("GET %s: want %d with %q, got %d %.600s", path, code, words, response.Code, response.Body)
		}
		return nil
	})
	return response
}

const anObject = "/api/v1/namespaces/default"
