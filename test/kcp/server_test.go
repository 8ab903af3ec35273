//go:build kcp

// Package kcp_test runs the built proxy in front of a real kcp.
package kcp_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

const (
	workspaces = "/clusters/root/apis/tenancy.kcp.io/v1alpha1/workspaces"
	kcpAPIs    = "/apis/apis.kcp.io/v1alpha1"
)

var (
	gadget = bed.CRD{Group: "example.com", Kind: "Gadget", Plural: "gadgets"}
	// owner makes workspaces. One that system:masters makes has no owner, and never gets ready.
	owner = bed.User{Name: "owner", Token: bed.Stranger.Token + "-owner"}
	// member has no rights until a test gives some.
	member = bed.User{Name: "member", Token: bed.Stranger.Token + "-member"}
)

// server is one kcp, with its own etcd.
type server struct {
	bed.Endpoint
	admin *bed.Client

	dir     string
	args    []string
	process *bed.Process
}

func startServer(t *testing.T) *server {
	t.Helper()
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	address := bed.FreeAddress(t)
	s := &server{Endpoint: bed.Endpoint{URL: "https://" + address}, dir: t.TempDir()}
	tokens := fmt.Sprintf("%s,admin,1,system:masters\n%s,owner,2,system:kcp:admin\n%s,member,3\n", bed.Admin.Token, owner.Token, member.Token)
	s.args = []string{
		"start", "--root-directory=" + s.dir, "--token-auth-file=" + bed.WriteFile(t, "tokens.csv", []byte(tokens)),
		"--bind-address=127.0.0.1", "--secure-port=" + port(address),
		"--external-hostname=127.0.0.1", "--shard-base-url=" + s.URL, "--shard-external-url=" + s.URL,
		"--embedded-etcd-client-port=" + port(bed.FreeAddress(t)), "--embedded-etcd-peer-port=" + port(bed.FreeAddress(t)),
	}
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	t.Helper()
	s.process = bed.Start(t, exec.Command(bed.Tool(t, assets.KCP), s.args...))
	s.process.WaitUntil(func() (err error) {
		if s.CA, err = os.ReadFile(filepath.Join(s.dir, "apiserver.crt")); err != nil {
			return err
		}
		s.admin = bed.NewClient(t, s.Endpoint, bed.Admin)
		return s.admin.Probe("/readyz")
	})
}

// at returns an endpoint below a prefix.
func at(endpoint bed.Endpoint, prefix string) bed.Endpoint {
	endpoint.URL += prefix
	return endpoint
}

// object returns one of kcp's own kinds.
func object(group, kind, name string, spec bed.Map) bed.Map {
	return bed.Map{"apiVersion": group + ".kcp.io/v1alpha1", "kind": kind, "metadata": bed.Map{"name": name}, "spec": spec}
}

// workspace is a child of the root.
type workspace struct {
	// path is like /clusters/root:team, and id names the logical cluster behind it.
	path, id string
	admin    *bed.Client
}

func (s *server) createWorkspace(t *testing.T, name string) workspace {
	t.Helper()
	admin := s.admin.For(t)
	bed.NewClient(t, s.Endpoint, owner).Create(workspaces, object("tenancy", "Workspace", name, bed.Map{"type": bed.Map{"name": "universal", "path": "root"}}))
	var made struct {
		Spec   struct{ Cluster string }
		Status struct{ Phase string }
	}
	bed.WaitFor(t, "the workspace's phase", "Ready", func() string {
		admin.Object(workspaces+"/"+name).Decode(t, &made)
		return made.Status.Phase
	})
	w := workspace{path: "/clusters/root:" + name, id: made.Spec.Cluster}
	w.admin = bed.NewClient(t, at(s.Endpoint, w.path), bed.Admin)
	bed.Eventually(t, func() error { return w.admin.Probe(bed.ConfigMaps("default") + "/kube-root-ca.crt") })
	return w
}

// exportGadgets binds gadgets into the workspaces, and returns the prefix of their virtual workspace.
func (s *server) exportGadgets(t *testing.T, into ...workspace) string {
	t.Helper()
	provider := s.createWorkspace(t, bed.UniqueName("provider"))
	const schema = "v1.gadgets.example.com"
	provider.admin.Create(kcpAPIs+"/apiresourceschemas", object("apis", "APIResourceSchema", schema, bed.Map{
		"group": gadget.Group, "scope": "Namespaced",
		"names": bed.Map{"kind": gadget.Kind, "listKind": "GadgetList", "plural": gadget.Plural, "singular": "gadget"},
		"versions": []bed.Map{{"name": "v1", "served": true, "storage": true, "schema": bed.Map{
			"type": "object", "properties": bed.Map{"spec": bed.Map{"type": "object", "properties": bed.Map{"value": bed.Map{"type": "string"}}}},
		}}},
	}))
	provider.admin.Create(kcpAPIs+"/apiexports", object("apis", "APIExport", "gadgets", bed.Map{"latestResourceSchemas": []string{schema}}))
	binding := object("apis", "APIBinding", "gadgets", bed.Map{"reference": bed.Map{"export": bed.Map{"path": provider.id, "name": "gadgets"}}})
	for _, w := range into {
		// kcp refuses a binding until its own cache has the export.
		bed.Eventually(t, func() error { return w.admin.Do("POST", kcpAPIs+"/apibindings", binding).Err() })
		w.admin.WaitServed(gadget)
	}
	virtual := "/services/apiexport/" + provider.id + "/gadgets"
	bed.Eventually(t, func() error { return s.admin.Probe(virtual + "/clusters/*" + gadget.Path("")) })
	return virtual
}
