// Package gitops runs Argo CD's and Flux's controllers, as real processes, directly and through the proxy.
package gitops

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// patience is longer than the bed's, since a controller backs off after an outage.
const patience = 2 * time.Minute

// hub is the cluster that the controllers run against, and the repository that they deploy from.
type hub struct {
	*bed.Cluster
	t          *testing.T
	admin      *bed.Client
	kubeconfig string
	repository string
	// hasOwnCluster has Argo CD deploy to the hub as in-cluster.
	hasOwnCluster bool
}

func startHub(t *testing.T) *hub {
	h := &hub{t: t, Cluster: bed.StartCluster(t), repository: t.TempDir()}
	h.admin = h.Client(bed.Admin)
	h.kubeconfig = bed.Kubeconfig(t, bed.KubeContext{Name: "hub", Endpoint: h.Endpoint, User: bed.Admin})
	h.git("init", "--initial-branch=main")
	return h
}

// command has none of the user's environment, so it can't find their clusters, proxies or cloud accounts.
func (h *hub) command(program string, args ...string) *exec.Cmd {
	cmd, home := exec.Command(program, args...), h.t.TempDir()
	cmd.Dir = home
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "KUBECONFIG=" + h.kubeconfig}
	return cmd
}

func (h *hub) git(args ...string) string {
	own := []string{"-C", h.repository, "-c", "user.name=test", "-c", "user.email=test@example.com"}
	return bed.Output(h.t, h.command("git", append(own, args...)...))
}

// commit writes each folder's objects, and returns the commit's ID.
func (h *hub) commit(folders map[string][]bed.Map) string {
	for folder, objects := range folders {
		var documents []string
		for _, object := range objects {
			document, err := json.Marshal(object)
			bed.Check(h.t, err)
			documents = append(documents, "---\n"+string(document)+"\n")
		}
		path := filepath.Join(h.repository, folder, "objects.yaml")
		bed.Check(h.t, os.MkdirAll(filepath.Dir(path), 0o700))
		bed.Check(h.t, os.WriteFile(path, []byte(strings.Join(documents, "")), 0o600))
	}
	h.git("add", ".")
	h.git("commit", "--message=Change the objects")
	return h.head()
}

func (h *hub) head() string { return strings.TrimSpace(h.git("rev-parse", "HEAD")) }

// define creates a controller's CRD with no schema, and returns the path of its objects in a namespace.
func (h *hub) define(apiVersion, kind, plural, namespace string, hasStatus bool) string {
	group, name, _ := strings.Cut(apiVersion, "/")
	version := bed.Map{"name": name, "served": true, "storage": true, "schema": bed.Map{
		"openAPIV3Schema": bed.Map{"type": "object", "x-kubernetes-preserve-unknown-fields": true},
	}}
	if hasStatus {
		version["subresources"] = bed.Map{"status": bed.Map{}}
	}
	h.admin.Create(bed.Collection("apiextensions.k8s.io/v1", "customresourcedefinitions", ""), bed.Map{
		"metadata": bed.Map{"name": plural + "." + group},
		"spec": bed.Map{
			"group": group, "scope": "Namespaced", "names": bed.Map{"kind": kind, "plural": plural},
			"versions": []bed.Map{version},
		},
	})
	path := bed.Collection(apiVersion, plural, namespace)
	bed.Eventually(h.t, func() error { return h.admin.Probe(path) })
	return path
}

// startProxy starts a shared proxy for the clusters of Argo CD's Secrets.
func (h *hub) startProxy() *bed.Proxy {
	return bed.StartProxyWith(h.t, bed.ProxyOptions{
		Kubeconfig: h.kubeconfig,
		Args:       []string{"--cluster-secrets=" + argoNamespace, "--connect-listen=" + bed.FreeAddress(h.t)},
	})
}

// move runs an attach or a detach, which must succeed.
func (h *hub) move(args ...string) {
	h.t.Logf("watchproxy %s\n%s", args, bed.Output(h.t, bed.Watchproxy(h.t, append(args, "--kubeconfig="+h.kubeconfig)...)))
}

func object(apiVersion, kind, name string, spec bed.Map) bed.Map {
	return bed.Map{"apiVersion": apiVersion, "kind": kind, "metadata": bed.Map{"name": name}, "spec": spec}
}

func annotation(key, value string) bed.Map {
	return bed.Map{"metadata": bed.Map{"annotations": bed.Map{key: value}}}
}

func configMaps(prefix string, count int, value string) (all []bed.Map) {
	for i := range count {
		all = append(all, bed.ConfigMap(fmt.Sprint(prefix, "-", i), value).With(bed.Map{"apiVersion": "v1", "kind": "ConfigMap"}))
	}
	return all
}

// wait asks a few times a second, which leaves the CPU to the controllers.
func wait(t *testing.T, check func() error) {
	t.Helper()
	bed.Within(t, patience, func() error {
		err := check()
		if err != nil {
			bed.Sleep(t.Context(), 200*time.Millisecond)
		}
		return err
	})
}
