// Package premises_test checks that the proxy fails closed where a cluster is not what it might be taken for:
// behind a gateway, with another authorizer than RBAC, or in the place of another cluster.
package premises_test

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) {
	// The tests wait more than they compute. The command line still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(bed.RunTests(m))
}

const (
	anyVersion    = "?resourceVersion=0"
	connectListen = "--connect-listen=127.0.0.1:0"
	loopback      = "127.0.0.1"
)

// site is a namespace of a cluster. It begins with one ConfigMap.
type site struct {
	*bed.Cluster
	direct          *bed.Client
	namespace, path string
}

// newSite is in the shared cluster, and its ConfigMap is "first".
func newSite(t *testing.T) site {
	return siteIn(bed.Shared(t), bed.UniqueName("test"), "first")
}

func siteIn(cluster *bed.Cluster, namespace, object string) site {
	s := site{Cluster: cluster, direct: cluster.Client(bed.Admin), namespace: namespace, path: bed.ConfigMaps(namespace)}
	s.direct.CreateNamespace(namespace)
	s.create(object)
	return s
}

// twinSites are one namespace in two clusters. Their ConfigMaps, "east" and "west", tell them apart.
func twinSites(t *testing.T) (east, west site) {
	other, _ := bed.SharedWithAuthorizer(t)
	namespace := bed.UniqueName("test")
	return siteIn(bed.Shared(t), namespace, "east"), siteIn(other, namespace, "west")
}

func (s site) create(name string, labels ...string) {
	s.direct.Create(s.path, bed.ConfigMap(name, "1", labels...))
}

// reader returns a user who may read the namespace's ConfigMaps, and nothing else.
func (s site) reader() bed.User {
	user := s.NewUser()
	s.direct.Grant(user, s.namespace, bed.Read("configmaps"))
	return user
}

// stillDelivers writes an object, which must be the next event of each watch.
func (s site) stillDelivers(watches ...*bed.Watch) {
	name := bed.UniqueName("later")
	s.create(name)
	for _, watch := range watches {
		watch.Expect(bed.Added, name)
	}
}

// watch opens a watch that has only the changes from now on.
func (s site) watch(client *bed.Client) *bed.Watch {
	return client.Watch(s.path + "?resourceVersion=" + s.direct.List(s.path).Metadata.ResourceVersion)
}

func context(name string, endpoint bed.Endpoint, user bed.User) bed.KubeContext {
	return bed.KubeContext{Name: name, Endpoint: endpoint, User: user}
}

// serve starts a proxy that is quick to reread files and to retry.
func serve(t *testing.T, kubeconfig string, args ...string) *bed.Proxy {
	t.Helper()
	quick := []string{"--reload-interval=50ms", "--max-backoff=100ms"}
	return bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: append(quick, args...)})
}

// serveAs serves one cluster, "test", with a credential of the test's choice.
func serveAs(t *testing.T, own bed.User, upstream bed.Endpoint, args ...string) *bed.Proxy {
	t.Helper()
	return serve(t, bed.Kubeconfig(t, context("test", upstream, own)), args...)
}

// replace swaps a file's content in one step.
func replace(t *testing.T, path string, content []byte) {
	t.Helper()
	bed.Check(t, os.WriteFile(path+".new", content, 0o600))
	bed.Check(t, os.Rename(path+".new", path))
}

// consumer is the way in that a kubeconfig gives.
type consumer struct {
	bed.Endpoint
	user bed.User
}

func (c consumer) client(t *testing.T) *bed.Client { return bed.NewClient(t, c.Endpoint, c.user) }

// printed runs `watchproxy kubeconfig`, which must print one context.
func printed(t *testing.T, cmd *exec.Cmd) consumer {
	t.Helper()
	var config struct {
		Clusters []struct {
			Cluster struct {
				Server     string `json:"server"`
				CA         []byte `json:"certificate-authority-data"`
				ProxyURL   string `json:"proxy-url"`
				ServerName string `json:"tls-server-name"`
			}
		}
		Users []struct{ User struct{ Token string } }
	}
	bed.Check(t, yaml.Unmarshal([]byte(bed.Output(t, cmd)), &config))
	if len(config.Clusters) != 1 || len(config.Users) != 1 {
		t.Fatalf("%s printed %d clusters and %d users", cmd, len(config.Clusters), len(config.Users))
	}
	c := config.Clusters[0].Cluster
	c.Server, _, _ = strings.Cut(c.Server, "?") // which no client sends
	return consumer{bed.Endpoint{URL: c.Server, CA: c.CA, ProxyURL: c.ProxyURL, ServerName: c.ServerName}, bed.User{Token: config.Users[0].User.Token}}
}

// ask sends a request, and leaves a watch as soon as it is accepted.
func ask(t *testing.T, client *bed.Client, method, path string) *bed.Response {
	t.Helper()
	if !strings.Contains(path, "watch=") {
		return client.For(t).Do(method, path, nil)
	}
	watch, err := client.For(t).TryWatch(path)
	bed.Check(t, err)
	watch.Close()
	return watch.Response
}

// reads are the ways to read a collection that has the named object.
func reads(path, name string) []string {
	return []string{path, path + anyVersion, path + "?watch=true", path + "/" + name, path + "/" + name + anyVersion}
}

func expectCode(t *testing.T, client *bed.Client, method, path string, want int) *bed.Response {
	t.Helper()
	answer := ask(t, client, method, path)
	if answer.Code != want {
		t.Errorf("%s %s: got %d from %s, want %d: %.400s", method, path, answer.Code, origin(answer), want, answer.Body)
	}
	return answer
}

func expectNames(t *testing.T, client *bed.Client, path string, want ...string) *bed.Response {
	t.Helper()
	answer := client.For(t).Get(path)
	if got := namesIn(t, answer); !slices.Equal(got, want) {
		t.Errorf("%s: got %v from %s, want %v", path, got, origin(answer), want)
	}
	return answer
}

func namesIn(t *testing.T, answer *bed.Response) []string {
	t.Helper()
	var list bed.List
	answer.Decode(t, &list)
	return slices.Sorted(slices.Values(list.Names()))
}

// origin is who answered and why, such as "cache/shared".
func origin(r *bed.Response) string { return r.Source() + "/" + r.Reason() }

func expectOrigin(t *testing.T, r *bed.Response, want string) {
	t.Helper()
	if origin(r) != want {
		t.Errorf("answered %d as %s, want %s", r.Code, origin(r), want)
	}
}

// waitCached repeats a read until the cache answers it.
func waitCached(t *testing.T, client *bed.Client, path string) {
	t.Helper()
	bed.Eventually(t, func() error {
		answer := ask(t, client, http.MethodGet, path)
		if answer.Source() != "cache" {
			return errors.Join(fmt.Errorf("%s is answered as %s", path, origin(answer)), answer.Err())
		}
		return answer.Err()
	})
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, each := range unwanted {
		if strings.Contains(text, each) {
			t.Errorf("%q is in:\n%.1000s", each, text)
		}
	}
}

// waitServed waits until the status has a cluster of that name.
func waitServed(t *testing.T, proxy *bed.Proxy, name string) {
	t.Helper()
	bed.WaitFor(t, name+" is served", true, func() bool { return slices.Contains(served(proxy), name) })
}

func served(proxy *bed.Proxy) (names []string) {
	var status struct{ Clusters []struct{ Name string } }
	proxy.Status(&status)
	for _, cluster := range status.Clusters {
		names = append(names, cluster.Name)
	}
	return names
}
