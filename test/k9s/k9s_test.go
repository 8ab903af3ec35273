//go:build k9s

// Package k9s_test runs the real k9s in a terminal, and reads its screen. It also runs stern and Prometheus.
// That needs tmux and large downloads, so `make test-k9s` runs it and CI does not.
package k9s_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

// offline keeps k9s from asking GitHub for its latest release.
const offline = "k9s: {skipLatestRevCheck: true}"

// terminal is a tmux server of the test's own, with k9s in its one window.
type terminal struct {
	t    *testing.T
	home string
}

func startK9s(t *testing.T, endpoint bed.Endpoint, user bed.User, args ...string) terminal {
	home, err := os.MkdirTemp("", "k9s") // a socket's path must be short
	bed.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	bed.Check(t, os.WriteFile(filepath.Join(home, "config.yaml"), []byte(offline), 0o600))
	term := terminal{t, home}
	server := bed.Start(t, term.tmux("-D"))
	server.WaitUntil(func() error { return term.tmux("-N", "list-sessions").Run() })
	t.Cleanup(func() { _ = term.tmux("-N", "kill-server").Run() })

	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: endpoint, User: user})
	k9s := append([]string{bed.Tool(t, assets.K9s), "--kubeconfig", kubeconfig, "--splashless", "--headless"}, args...)
	bed.Output(t, term.tmux(append([]string{"-N", "new-session", "-d", "-x", "200", "-y", "40"}, k9s...)...))
	return term
}

func (term terminal) tmux(args ...string) *exec.Cmd {
	cmd := exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(term.home, "socket")}, args...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "USER=test",
		"HOME=" + term.home, "K9S_CONFIG_DIR=" + term.home, "K9S_LOGS_DIR=" + term.home,
	}
	return cmd
}

// shows waits for a screen that has all of the texts, with single spaces between its words.
func (term terminal) shows(texts ...string) {
	term.t.Helper()
	bed.Eventually(term.t, func() error {
		screen := strings.Join(strings.Fields(bed.Output(term.t, term.tmux("-N", "capture-pane", "-p"))), " ")
		for _, text := range texts {
			if !strings.Contains(screen, text) {
				return fmt.Errorf("no %q in: %s", text, strings.NewReplacer("─", "", "│", "").Replace(screen))
			}
		}
		return nil
	})
}

func (term terminal) command(name string) {
	bed.Output(term.t, term.tmux("-N", "send-keys", ":"+name, "Enter"))
}

func pod(name string) bed.Map {
	return bed.Map{"metadata": bed.Map{"name": name}, "spec": bed.Map{"containers": []bed.Map{{"name": "main", "image": "none"}}}}
}

func TestK9sShowsAllOfATenantsNamespacesAndFollowsItsRights(t *testing.T) {
	cluster := bed.Shared(t)
	admin, tenant := cluster.Client(bed.Admin), cluster.NewUser()
	pods := func(namespace string) string { return bed.Collection("v1", "pods", namespace) }
	grant := func(namespace string) bed.Binding {
		return admin.Grant(tenant, namespace, bed.Read("pods"), bed.Read("configmaps"))
	}
	for _, namespace := range []string{"checkout", "payroll", "shop"} {
		admin.Create(pods(admin.CreateNamespace(namespace)), pod("web"))
		admin.Create(bed.ConfigMaps(namespace), bed.ConfigMap("settings", "1"))
	}
	grant("shop")
	checkout := grant("checkout")

	k9s := startK9s(t, bed.StartProxy(t, cluster.Endpoint).View("mine"), tenant, "--all-namespaces", "--command=pods")
	k9s.shows("(all)[2]", "checkout web", "shop web")
	admin.Create(pods("payroll"), pod("later"))
	admin.Create(pods("shop"), pod("later"))
	k9s.shows("(all)[3]", "shop later")
	grant("payroll")
	k9s.shows("(all)[5]", "payroll web", "payroll later")
	admin.Revoke(checkout)
	k9s.shows("(all)[4]", "payroll web", "shop web")

	k9s.command("configmaps")
	k9s.shows("(all)[2]", "payroll settings", "shop settings")
	k9s.command("namespaces")
	k9s.shows("namespaces(all)[3]", "all", "payroll", "shop")
}
