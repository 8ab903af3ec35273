package gitops

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

var withHelm = flag.Bool("helm", false, "also run helm-controller, which must be in KUBEBUILDER_ASSETS")

const (
	fluxNamespace = "flux-system"
	sourceVersion = "source.toolkit.fluxcd.io/v1"
)

// flux is what Flux's controllers share. The test does source-controller's job, which touches no remote cluster:
// it serves each commit as an archive, and names that in a source's status.
type flux struct {
	*hub
	controllers           []*fluxController
	archives, archivesURL string
}

// fluxController is kustomize-controller or helm-controller. For each cluster it has an object and a source,
// both of the cluster's name.
type fluxController struct {
	*flux
	fluxKind
	objects, sources string
	clusters         []string
	process          *bed.Process
}

// fluxKind is what differs between the controllers.
type fluxKind struct {
	tool                     assets.Tool
	apiVersion, kind, source string
	// namespace is the one that it deploys to, and its folder of the repository.
	namespace string
	spec      func(cluster string) bed.Map
	// archive returns the options of `git archive` for a commit.
	archive func(commit string) []string
}

var kustomizations = fluxKind{
	tool: assets.KustomizeController, apiVersion: "kustomize.toolkit.fluxcd.io/v1", kind: "Kustomization",
	source: "gitrepositories", namespace: "by-kustomize",
	spec: func(cluster string) bed.Map {
		return bed.Map{"retryInterval": "5s", "prune": true, "sourceRef": bed.Map{"kind": "GitRepository", "name": cluster}}
	},
	archive: func(string) []string { return nil },
}

var helmReleases = fluxKind{
	tool: assets.HelmController, apiVersion: "helm.toolkit.fluxcd.io/v2", kind: "HelmRelease",
	source: "helmcharts", namespace: "by-helm",
	spec: func(cluster string) bed.Map {
		return bed.Map{
			"storageNamespace": "by-helm", "driftDetection": bed.Map{"mode": "enabled"},
			"chartRef": bed.Map{"kind": "HelmChart", "name": cluster},
		}
	},
	archive: func(commit string) []string {
		return []string{
			"--add-virtual-file=chart/Chart.yaml:{apiVersion: v2, name: chart, version: 1.0.0+" + commit + "}",
			"--prefix=chart/templates/",
		}
	},
}

func startFlux(h *hub) *flux {
	f := &flux{hub: h, archives: h.t.TempDir()}
	server := httptest.NewServer(http.FileServer(http.Dir(f.archives)))
	h.t.Cleanup(server.Close)
	f.archivesURL = server.URL

	h.admin.CreateNamespace(fluxNamespace)
	for plural, kind := range sourceKinds {
		h.define(sourceVersion, kind, plural, fluxNamespace, true)
	}
	f.start(kustomizations)
	if *withHelm {
		f.start(helmReleases)
	}
	return f
}

// sourceKinds are those that the controllers watch, by their plurals.
var sourceKinds = map[string]string{
	"gitrepositories": "GitRepository", "ocirepositories": "OCIRepository", "buckets": "Bucket", "helmcharts": "HelmChart",
}

func (f *flux) start(kind fluxKind) {
	c := &fluxController{
		flux: f, fluxKind: kind, sources: bed.Collection(sourceVersion, kind.source, fluxNamespace),
		objects: f.define(kind.apiVersion, kind.kind, strings.ToLower(kind.kind)+"s", fluxNamespace, true),
	}
	f.controllers = append(f.controllers, c)
	c.restart(nil)
}

// restart adds to the controller's environment.
func (c *fluxController) restart(env []string) {
	if c.process != nil {
		c.process.Kill()
	}
	cmd := c.command(bed.Tool(c.t, c.tool), "--metrics-addr=0", "--health-addr="+bed.FreeAddress(c.t), "--log-encoding=console")
	cmd.Env = append(cmd.Env, env...)
	c.process = bed.Start(c.t, cmd)
}

func fluxSecret(t bed.T, name string, endpoint bed.Endpoint, user bed.User) bed.Map {
	return bed.ClusterAPISecret(t, bed.KubeContext{
		Name: name, Endpoint: endpoint, User: user, ClusterFields: bed.Map{"tls-server-name": endpoint.ServerName},
	})
}

// addSecret makes the kubeconfig Secret that leads to a cluster directly.
func (f *flux) addSecret(name string, endpoint bed.Endpoint, user bed.User) {
	f.admin.Create(bed.Secrets(fluxNamespace), fluxSecret(f.t, name, endpoint, user))
}

// attach moves a cluster behind a shared proxy: it applies the printed Secret, and then names it.
func (f *flux) attach(cluster string, proxy *bed.Proxy) {
	printed := bed.Output(f.t, proxy.Command("kubeconfig", "--cluster-secrets="+fluxNamespace, "--cluster="+cluster,
		"--format=flux", "--proxy-url="+proxy.ConnectURL))
	f.admin.Apply(bed.Secrets(fluxNamespace)+"/watchproxy-"+cluster, printed)
	f.use(cluster, "watchproxy-"+cluster)
}

func (f *flux) detach(cluster string) { f.use(cluster, cluster+"-kubeconfig") }

func (f *flux) use(cluster, secret string) {
	for _, c := range f.deployingTo(cluster) {
		f.admin.Patch(c.objects+"/"+cluster, bed.Map{
			"spec": bed.Map{"kubeConfig": bed.Map{"secretRef": bed.Map{"name": secret}}},
		})
	}
}

func (f *flux) deployingTo(cluster string) []*fluxController {
	return slices.DeleteFunc(slices.Clone(f.controllers), func(c *fluxController) bool {
		return !slices.Contains(c.clusters, cluster)
	})
}

// addCluster deploys to a cluster directly, once a commit is published. spec is added to the object's own.
func (c *fluxController) addCluster(name string, spec bed.Map) {
	c.addSource(name)
	c.addObject(name, spec)
}

func (c *fluxController) addSource(name string) {
	c.clusters = append(c.clusters, name)
	c.admin.Create(c.sources, object(sourceVersion, sourceKinds[c.source], name, bed.Map{"interval": "24h"}))
}

func (c *fluxController) addObject(name string, spec bed.Map) {
	c.admin.Create(c.objects, object(c.apiVersion, c.kind, name, c.spec(name).With(spec).With(bed.Map{
		"interval": "24h", "timeout": "2m", "targetNamespace": c.namespace,
		"kubeConfig": bed.Map{"secretRef": bed.Map{"name": name + "-kubeconfig"}},
	})))
}

// publish makes each cluster's folder of a commit its source's artifact.
func (c *fluxController) publish(commit string) {
	for _, cluster := range c.clusters {
		tree, name := commit+":"+c.namespace+"/"+cluster, bed.UniqueName("archive")
		archive := []byte(c.git(slices.Concat([]string{"archive", "--format=tar.gz"}, c.archive(commit), []string{tree})...))
		bed.Check(c.t, os.WriteFile(filepath.Join(c.archives, name), archive, 0o600))
		c.admin.Patch(c.sources+"/"+cluster+"/status", bed.Map{"status": bed.Map{"observedGeneration": 1, "artifact": bed.Map{
			"url": c.archivesURL + "/" + name, "path": name, "revision": "main@sha1:" + commit,
			"digest": fmt.Sprintf("sha256:%x", sha256.Sum256(archive)), "lastUpdateTime": time.Now().Format(time.RFC3339),
		}}})
	}
}

// fluxObject is a Kustomization or a HelmRelease.
type fluxObject struct {
	Metadata bed.Meta
	Status   struct {
		LastHandledReconcileAt, LastAppliedRevision string
		History                                     []struct{ ChartVersion string }
		Conditions                                  []struct{ Type, Status, Message string }
	}
}

// ready returns "True", "False" or "Unknown", or "" before the first reconciliation.
func (o fluxObject) ready() string {
	for _, condition := range o.Status.Conditions {
		if condition.Type == "Ready" {
			return condition.Status
		}
	}
	return ""
}

func (o fluxObject) applied(commit string) bool {
	if releases := o.Status.History; len(releases) > 0 && releases[0].ChartVersion != "" {
		return strings.HasSuffix(releases[0].ChartVersion, commit)
	}
	return strings.HasSuffix(o.Status.LastAppliedRevision, commit)
}

// sync asks for a reconciliation, and waits until one has applied the commit.
func (c *fluxController) sync(cluster, commit string) {
	c.t.Helper()
	request := bed.UniqueName("request")
	c.admin.Patch(c.objects+"/"+cluster, annotation("reconcile.fluxcd.io/requestedAt", request))
	c.await(cluster, commit, request)
}

// await waits until the commit is applied, and the request handled, if there is one.
func (c *fluxController) await(cluster, commit, request string) {
	c.t.Helper()
	wait(c.t, func() error {
		var o fluxObject
		c.admin.Object(c.objects+"/"+cluster).Decode(c.t, &o)
		handled := request == "" || o.Status.LastHandledReconcileAt == request
		if !handled || o.ready() != "True" || !o.applied(commit) {
			return fmt.Errorf("the %s of %s is at %+v", c.kind, cluster, o.Status)
		}
		return nil
	})
}
