// Package deploy tests what is in deploy/, replicas, and the built packages.
package deploy

import (
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

const (
	root  = "../.."
	chart = root + "/deploy/chart"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	bed.Check(t, err)
	return content
}

// write replaces a file in one step, as a kubelet does.
func write(t *testing.T, path string, content []byte) {
	t.Helper()
	bed.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	bed.Check(t, os.WriteFile(path+"~", content, 0o600))
	bed.Check(t, os.Rename(path+"~", path))
}

func decode[V any](t *testing.T, content []byte) (value V) {
	t.Helper()
	bed.Check(t, yaml.Unmarshal(content, &value))
	return value
}

// expectSource opens a watch, and checks who serves it.
func expectSource(t *testing.T, client *bed.Client, path, want string) *bed.Watch {
	t.Helper()
	watch := client.Watch(path)
	if watch.Source() != want {
		t.Fatalf("a watch of %s came from %s (%s), want %s", path, watch.Source(), watch.Reason(), want)
	}
	return watch
}

// expectSharing has two watches get a change from the cache. The user needs no rights yet.
func expectSharing(t *testing.T, proxy bed.Endpoint, user bed.User, namespace string) {
	t.Helper()
	admin, path := bed.Shared(t).Client(bed.Admin), bed.ConfigMaps(namespace)
	admin.Grant(user, namespace, bed.Read("configmaps"))
	name := bed.UniqueName("shared")
	watch := func() *bed.Watch {
		return expectSource(t, bed.NewClient(t, proxy, user), path+"?fieldSelector=metadata.name%3D"+name, "cache")
	}
	first, second := watch(), watch()
	admin.Create(path, bed.ConfigMap(name, "1"))
	first.Expect(bed.Added, name)
	second.Expect(bed.Added, name)
}
