package upstream_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const whichPath = "/which"

// marked returns a way to the shared cluster that answers whichPath with the mark.
func marked(t *testing.T, mark string) bed.Endpoint {
	link := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	link.Use(relay.Handle(relay.Path(whichPath), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "<%s>", mark) })))
	return link.Endpoint
}

func markedContext(t *testing.T, name, mark string) bed.KubeContext {
	return bed.KubeContext{Name: name, Endpoint: marked(t, mark), User: bed.Reader}
}

func admin(t *testing.T, proxy *bed.Proxy, name string) *bed.Client {
	return bed.NewClient(t, proxy.Cluster(name), bed.Admin)
}

func reaches(t *testing.T, proxy *bed.Proxy, name, mark string) {
	t.Helper()
	answers(t, admin(t, proxy, name), whichPath, http.StatusOK, "<"+mark+">")
}

func isGone(t *testing.T, proxy *bed.Proxy, name string) {
	t.Helper()
	answers(t, admin(t, proxy, name), whichPath, http.StatusServiceUnavailable, "serves no cluster")
}

func TestEachOddContextNameReachesItsOwnCluster(t *testing.T) {
	t.Parallel()
	names := []string{"arn:aws:eks:eu-west-1:123456789012:cluster/prod", "a/b", "a-b", "a", "a%2Fb", "A-B", "me@c", "zoë & co?"}
	var contexts []bed.KubeContext
	for _, name := range names {
		contexts = append(contexts, markedContext(t, name, name))
	}
	proxy := start(t, bed.Kubeconfig(t, contexts...), "--all-contexts")
	for _, name := range names {
		reaches(t, proxy, name, name)
	}
	answers(t, proxy.Client(bed.Admin), whichPath, http.StatusServiceUnavailable, "serves no cluster")
}

func TestOfFiftyClustersThoseThatHangOrRefuseHoldUpNoOther(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	hanging, refusing := relay.StartTCP(t, cluster.Endpoint), relay.StartTCP(t, cluster.Endpoint)
	forbidding := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	stalling := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	hanging.Hang()
	refusing.Refuse()
	forbidding.Use(relay.Answer(relay.Any, http.StatusForbidden))
	stalling.Use(relay.Stall(relay.Any))
	// The bad ones sort first, and stay bad until all the others have answered.
	bad := []bed.Endpoint{hanging.Endpoint, refusing.Endpoint, forbidding.Endpoint, stalling.Endpoint}
	contexts := make([]bed.KubeContext, 50)
	for i := range contexts {
		contexts[i] = bed.KubeContext{Name: fmt.Sprintf("c%02d", i), Endpoint: cluster.Endpoint, User: bed.Reader}
		if i < len(bad) {
			contexts[i].Endpoint = bad[i]
		}
	}
	path := bed.ConfigMaps(cluster.Client(bed.Admin).NewNamespace())
	proxy := start(t, bed.Kubeconfig(t, contexts...), "--all-contexts", "--not-found-timeout=200ms")
	proxy.Admin.Get("/readyz")
	for _, c := range contexts[len(bad):] {
		if watch := admin(t, proxy, c.Name).Watch(path); watch.Source() != "cache" {
			t.Errorf("%s: the watch is from %s, because of %s", c.Name, watch.Source(), watch.Reason())
		}
	}
	answers(t, admin(t, proxy, "c01"), path, http.StatusServiceUnavailable, "c01", "refused")
	answers(t, admin(t, proxy, "c02"), path, http.StatusForbidden)

	hanging.Heal()
	hanging.Cut()
	refusing.Heal()
	forbidding.Use()
	stalling.Use()
	for _, c := range contexts[:len(bad)] {
		answers(t, admin(t, proxy, c.Name), path, http.StatusOK)
		newWitness(t, admin(t, proxy, c.Name))
	}
}

func TestClustersComeAndGoWithTheKubeconfig(t *testing.T) {
	t.Parallel()
	steady := markedContext(t, "steady", "steady")
	config := bed.Kubeconfig(t, steady)
	proxy := start(t, config, "--all-contexts")
	w := newWitness(t, admin(t, proxy, "steady"))

	write(t, config, bed.KubeconfigBytes(t, steady, markedContext(t, "other", "first")))
	reaches(t, proxy, "other", "first")
	write(t, config, bed.KubeconfigBytes(t, steady, markedContext(t, "other", "moved")))
	reaches(t, proxy, "other", "moved")
	leaving := newWitness(t, admin(t, proxy, "other"))

	write(t, config, []byte("clusters: [\n"))
	proxy.WaitLog("can't be parsed")
	reaches(t, proxy, "other", "moved")
	leaving.isUndisturbed()

	write(t, config, bed.KubeconfigBytes(t, steady))
	isGone(t, proxy, "other")
	events, _ := leaving.watch.Rest()
	for _, event := range events {
		if event.Type == bed.Deleted {
			t.Errorf("a cluster that left deleted %v", event)
		}
	}
	w.isUndisturbed()
}

func TestSwitchingTheCurrentContextDoesNotTurnTheProxy(t *testing.T) {
	t.Parallel()
	dev, prod := markedContext(t, "dev", "dev"), markedContext(t, "prod", "prod")
	config := bed.Kubeconfig(t, dev, prod)
	proxy := start(t, config)
	write(t, config, bed.KubeconfigBytes(t, prod, markedContext(t, "dev", "still dev")))
	answers(t, admin(t, proxy, "dev"), whichPath, http.StatusOK, "<still dev>")
	isGone(t, proxy, "prod")
}

func TestClustersAndTheirModeFollowTheConfigFile(t *testing.T) {
	t.Parallel()
	file := bed.WriteFile(t, "config.yaml", []byte("context: [steady]\n"))
	proxy := start(t, bed.Kubeconfig(t, markedContext(t, "steady", "steady"), markedContext(t, "other", "other")), "--config="+file)
	w := newWitness(t, admin(t, proxy, "steady"))
	isGone(t, proxy, "other")
	source := func() string {
		watch, err := admin(t, proxy, "other").TryWatch(w.path)
		bed.Check(t, err)
		defer watch.Close()
		return watch.Source()
	}

	write(t, file, []byte("context: [steady, other]\nclusters:\n  other: {mode: forward}\n"))
	bed.WaitFor(t, "the source of a watch", "forward", source)
	write(t, file, []byte("context: [steady, other]\n"))
	bed.WaitFor(t, "the source of a watch", "cache", source)

	write(t, file, []byte("contex: [steady]\n"))
	proxy.WaitLog("contex\\\"")
	reaches(t, proxy, "other", "other")
	write(t, file, []byte("context: [steady]\n"))
	isGone(t, proxy, "other")
	w.isUndisturbed()
}

// mount writes a Secret's key as the kubelet does: into a new folder, which one rename puts in place.
func mount(t *testing.T, dir string, content []byte) {
	version := bed.UniqueName("..version")
	write(t, filepath.Join(dir, version, "value"), content)
	bed.Check(t, os.Symlink(version, filepath.Join(dir, "..new")))
	bed.Check(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
	if err := os.Symlink("..data/value", filepath.Join(dir, "value")); !os.IsExist(err) {
		bed.Check(t, err)
	}
}

func TestClustersComeAndGoWithMountedSecrets(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	secret := func(mark string) []byte { return bed.KubeconfigBytes(t, markedContext(t, "default", mark)) }
	mount(t, dir+"/steady", secret("steady"))
	mount(t, dir+"/late", []byte("{"))
	proxy := start(t, "", "--kubeconfig-dir="+dir)
	w := newWitness(t, admin(t, proxy, "steady"))
	answers(t, admin(t, proxy, "late"), anObject, http.StatusServiceUnavailable, "late", "kubeconfig")
	answers(t, proxy.Admin, "/status", http.StatusOK, "late/value", "can't be parsed")

	mount(t, dir+"/late", secret("late"))
	reaches(t, proxy, "late", "late")
	mount(t, dir+"/late", nil)
	proxy.WaitLog("empty or half-written")
	write(t, dir+"/steady.yaml", secret("impostor"))
	proxy.WaitLog("both want the name")
	reaches(t, proxy, "late", "late")
	reaches(t, proxy, "steady", "steady")

	bed.Check(t, os.RemoveAll(dir+"/late"))
	isGone(t, proxy, "late")
	w.isUndisturbed()
}

func TestForwardModeNeverReadsWithTheProxysCredential(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	client := bed.StartProxy(t, link.Endpoint, "--mode=forward").Client(bed.Admin)
	path := bed.ConfigMaps(client.NewNamespace())
	watches := []*bed.Watch{client.Watch(path), client.Watch(path)}
	client.Create(path, bed.ConfigMap("a", "b"))
	for _, watch := range watches {
		watch.Expect(bed.Added, "a")
	}
	list := client.Get(path + "?resourceVersion=0")
	if own := link.Count(relay.Resource("configmaps").And(relay.Token(bed.Reader.Token))); own != 0 || link.OpenWatches("configmaps") != 2 || list.Source() != "forward" {
		t.Errorf("%d reads of its own, %d upstream watches, a list from %s", own, link.OpenWatches("configmaps"), list.Source())
	}
}

func TestAClusterThatIsDownAtTheStartJoinsLater(t *testing.T) {
	t.Parallel()
	link := relay.StartTCP(t, bed.Shared(t).Endpoint)
	link.Refuse()
	proxy := bed.StartProxy(t, link.Endpoint, quick()...)
	proxy.Admin.Get("/readyz")
	client := proxy.Client(bed.Admin)
	answers(t, client, bed.ConfigMaps("default"), http.StatusServiceUnavailable, `"kind":"Status"`, "refused")
	answers(t, proxy.Client(bed.Reader), bed.ConfigMaps("default"), http.StatusServiceUnavailable, "connection was refused")
	link.Heal()
	answers(t, client, bed.ConfigMaps("default"), http.StatusOK)
	newWitness(t, client)
}

func TestAnUpstreamThatIsTheProxyItselfIsRefused(t *testing.T) {
	t.Parallel()
	steady := markedContext(t, "steady", "steady")
	config := bed.Kubeconfig(t, steady)
	proxy := start(t, config, "--all-contexts")
	w := newWitness(t, admin(t, proxy, "steady"))

	// Behind a load balancer, the address gives nothing away.
	balancer := relay.StartHTTP(t, proxy.Cluster("indirect"), relay.HTTPOptions{})
	write(t, config, bed.KubeconfigBytes(t, steady,
		bed.KubeContext{Name: "direct", Endpoint: proxy.Cluster("direct"), User: bed.Reader},
		bed.KubeContext{Name: "indirect", Endpoint: balancer.Endpoint, User: bed.Reader}))
	for _, name := range []string{"direct", "indirect"} {
		bed.Eventually(t, func() error {
			response := admin(t, proxy, name).Do(http.MethodGet, anObject, nil)
			body := string(response.Body)
			if response.Code < http.StatusInternalServerError || !strings.Contains(body, "this proxy") && !strings.Contains(body, `kind \"loop`) {
				return fmt.Errorf("%s: got %d %s", name, response.Code, response.Body)
			}
			return nil
		})
	}
	for _, request := range balancer.Requests(relay.Any) {
		if hops := request.Header.Values("Via"); len(hops) != 1 {
			t.Fatalf("%s went round with %q", request.URI, hops)
		}
	}
	w.isUndisturbed()
}
