//go:build java

// Package java runs a fabric8 operator directly and behind its sidecar, side by side. It needs a JDK on the PATH.
package java

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var observation = flag.Duration("observe", 2*time.Minute, "how long the direct operator is given to notice a silent connection")

// recovery is what the manual promises for a silent connection, and some time for a busy machine.
const recovery = 30 * time.Second

// side is one operator, with a namespace, an account and a way to the cluster of its own.
type side struct {
	*bed.Process
	link    *relay.TCP
	widgets string
}

type container struct {
	Args []string
	Env  []struct{ Name, Value string }
}

// recipe returns the containers of deploy/sidecar/fabric8.
func recipe(t *testing.T) (sidecar, operator container) {
	built := bed.Output(t, exec.Command(bed.Tool(t, assets.Kustomize), "build", "../../deploy/sidecar/fabric8"))
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ InitContainers, Containers []container }
			}
		}
	}
	bed.Check(t, yaml.Unmarshal([]byte(built[strings.LastIndex(built, "\n---\n"):]), &deployment))
	return deployment.Spec.Template.Spec.InitContainers[0], deployment.Spec.Template.Spec.Containers[0]
}

// rig is a cluster that has Widgets, and the compiled operator.
type rig struct {
	*bed.Cluster
	t         *testing.T
	admin     *bed.Client
	crd       bed.CRD
	classPath string
}

func newRig(t *testing.T) *rig {
	classes := t.TempDir()
	r := &rig{t: t, classPath: filepath.Join(bed.Tool(t, assets.Fabric8), "*") + string(os.PathListSeparator) + classes}
	bed.Output(t, exec.Command("javac", "-proc:none", "-cp", r.classPath, "-d", classes, "testdata/Operator.java"))
	r.Cluster = bed.StartCluster(t)
	r.admin = r.Client(bed.Admin)
	r.crd = r.admin.CreateCRD(bed.CRD{Group: "example.com", Kind: "Widget"})
	return r
}

type route int

const (
	directly route = iota
	bySidecar
)

// start gives the operator no right but to its Widgets, in one namespace.
func (r *rig) start(way route) *side {
	t, cluster, admin, crd := r.t, r.Cluster, r.admin, r.crd
	namespace := admin.NewNamespace()
	account := admin.NewServiceAccount(namespace, "operator")
	admin.Grant(account, namespace, bed.Allow("widgets.example.com", "get", "list", "watch", "patch"))
	s := &side{link: relay.StartTCP(t, cluster.Endpoint), widgets: crd.Path(namespace)}
	token := bed.WriteFile(t, "token", []byte(account.Token))

	cmd := exec.Command("java", "-cp", r.classPath, "Operator", namespace)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBERNETES_AUTH_TRYKUBECONFIG=false", "KUBERNETES_AUTH_SERVICEACCOUNT_TOKEN=" + token}
	if way == bySidecar {
		sidecar, operator := recipe(t)
		address, dir := bed.FreeAddress(t), t.TempDir()
		local := strings.NewReplacer("127.0.0.1:7443", address, "=:7445", "=127.0.0.1:0", "/var/run/watchproxy", dir, "/var/lib/watchproxy", dir)
		bed.StartProxyWith(t, bed.ProxyOptions{
			Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "in-cluster", Endpoint: s.link.Endpoint, UserFields: bed.Map{"tokenFile": token}}),
			StateDir:   dir + "/state", Args: strings.Fields(local.Replace(strings.Join(sidecar.Args[1:], " "))),
		})
		for _, variable := range operator.Env {
			cmd.Env = append(cmd.Env, variable.Name+"="+local.Replace(variable.Value))
		}
	} else {
		cmd.Env = append(cmd.Env, "KUBERNETES_MASTER="+s.link.URL, "KUBERNETES_CERTS_CA_FILE="+bed.WriteFile(t, "ca.crt", cluster.CA))
	}
	s.Process = bed.Start(t, cmd)
	t.Log(s.WaitLog("watching"))
	admin.Create(s.widgets, crd.Object("first", "1"))
	s.waitSeen(t, admin, "first")
	return s
}

// waitSeen waits until the operator has written to a Widget.
func (s *side) waitSeen(t *testing.T, admin *bed.Client, name string) {
	t.Helper()
	bed.WaitFor(t, "the operator's mark on "+name, true, func() bool {
		return strings.Contains(string(admin.Get(s.widgets+"/"+name).Body), `"seen":"yes"`)
	})
}

func (s *side) expectEachOnceAndStillOpen(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if got := strings.Count(s.Log(), "added "+name+"\n"); got != 1 || strings.Contains(s.Log(), "closed") {
			t.Errorf("the operator got %s %d times, or its watch was closed:\n%s", name, got, s.Log())
		}
	}
}

func TestAConnectionThatGoesSilent(t *testing.T) {
	r := newRig(t)
	direct, proxied := r.start(directly), r.start(bySidecar)
	admin, crd, began := r.admin, r.crd, time.Now()
	for _, s := range []*side{direct, proxied} {
		s.link.Freeze() // new connections work
		admin.Create(s.widgets, crd.Object("second", "1"))
	}

	proxied.WaitLog("added second")
	took := time.Since(began)
	if t.Logf("behind the sidecar: got the event after %v", took.Round(time.Second)); took > recovery {
		t.Errorf("that is more than %v", recovery)
	}
	proxied.waitSeen(t, admin, "second")

	// Nothing happens that could be waited for: that is the finding.
	bed.Sleep(t.Context(), *observation-time.Since(began))
	if log := direct.Log(); strings.Contains(log, "added second") || strings.Contains(log, "closed") {
		t.Fatalf("the direct operator has noticed, so the README is out of date:\n%s", log)
	}
	t.Logf("direct: no event and no error after %v", time.Since(began).Round(time.Second))
	admin.Create(proxied.widgets, crd.Object("third", "1"))
	proxied.waitSeen(t, admin, "third")
	proxied.expectEachOnceAndStillOpen(t, "first", "second", "third")
}

func TestAnAPIServerThatRestarts(t *testing.T) {
	r := newRig(t)
	direct, proxied := r.start(directly), r.start(bySidecar)
	// As in any live cluster, something else has been written since the last Widget.
	r.admin.NewNamespace()
	r.Restart()
	began := time.Now()
	r.admin.WaitServed(r.crd)
	for _, s := range []*side{direct, proxied} {
		r.admin.Create(s.widgets, r.crd.Object("second", "1"))
	}

	proxied.waitSeen(t, r.admin, "second")
	t.Logf("behind the sidecar: handled a new Widget %v after the server was ready", time.Since(began).Round(100*time.Millisecond))
	proxied.expectEachOnceAndStillOpen(t, "first", "second")
	t.Log("direct: " + direct.WaitLog("closed for good"))
	if strings.Contains(direct.Log(), "added second") {
		t.Error("the direct operator got the event, so the README is out of date")
	}
}
