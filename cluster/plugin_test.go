//go:build unix

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const execVersion = "client.authentication.k8s.io/v1"

// withPlugin gives config a shell script as its plugin, and returns the directory that it runs in.
func withPlugin(t *testing.T, config *rest.Config, script string) string {
	dir := t.TempDir()
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: execVersion, Command: "sh", Args: []string{"-c", `cd "$DIR"; echo >>runs; ` + script},
		Env: []clientcmdapi.ExecEnvVar{{Name: "DIR", Value: dir}}, ProvideClusterInfo: true,
	}
	return dir
}

func issue(t *testing.T, dir string, status map[string]string) {
	answer, err := json.Marshal(map[string]any{"apiVersion": execVersion, "kind": "ExecCredential", "status": status})
	must(t, err)
	write(t, filepath.Join(dir, "answer"), string(answer))
}

func read(dir, name string) string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	return string(content)
}

// skipPause makes the plugin's last run look old.
func skipPause(c *Cluster) {
	p := c.credentials.link.Load().plugin
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = p.finished.Add(-2 * pluginPause)
}

func TestConcurrentRequestsShareOneRunAndNoCredentialNeedsNone(t *testing.T) {
	config := serve(t, true, echoIdentity)
	dir := withPlugin(t, config, `echo "$KUBERNETES_EXEC_INFO" >info; cat answer`)
	cert, key, err := certutil.GenerateSelfSignedCertKey("proxy", nil, nil)
	must(t, err)
	issue(t, dir, map[string]string{"token": "issued", "clientCertificateData": string(cert), "clientKeyData": string(key)})
	c := open(t, config, Options{})
	expect(t, ask(c.NoCredential(), request(t, "GET", "/", ""))+read(dir, "runs"), "[] false [] [] [] [] true")

	var all sync.WaitGroup
	for range 10 {
		all.Go(func() {
			expect(t, ask(c.AsProxy(), request(t, "GET", "/", "")), "[Bearer issued] true [] [] [watchproxy] [] true")
		})
	}
	all.Wait()
	if same, err := c.Update(Spec{Config: rest.CopyConfig(config)}); !same || err != nil {
		t.Fatal(same, err)
	}
	skipPause(c)
	ask(c.AsProxy(), request(t, "GET", "/", ""))
	expect(t, read(dir, "runs"), "\n")
	expect(t, ask(c.NoCredential(), request(t, "GET", "/", "")), "[] false [] [] [] [] true")
	if info := read(dir, "info"); !strings.Contains(info, config.Host) || !strings.Contains(info, `"interactive":false`) {
		t.Errorf("the plugin was told %s", info)
	}
}

func TestAPluginRunsAgainWhenItsCredentialIsRejectedOrExpires(t *testing.T) {
	config := serve(t, true, accepting("new"))
	dir := withPlugin(t, config, "cat answer")
	issue(t, dir, map[string]string{"token": "old"})
	c := open(t, config, Options{})
	expect(t, ask(c.AsProxy(), request(t, "POST", "/", "body")), "rejected\n")

	issue(t, dir, map[string]string{"token": "new", "expirationTimestamp": time.Now().Add(expiryMargin / 2).Format(time.RFC3339)})
	for range 2 {
		before := read(dir, "runs")
		skipPause(c)
		expect(t, ask(c.AsProxy(), request(t, "POST", "/", "body")), "body")
		expect(t, read(dir, "runs"), before+"\n")
	}
}

func TestAFailingPluginIsNamedAndItsOutputIsNot(t *testing.T) {
	for script, want := range map[string]string{
		"echo s3cret; echo s3cret >&2; exit 3": "failed: exit status 3",
		"echo s3cret: [":                       "did not print an ExecCredential",
		"yes s3cret":                           "printed more than 1 MiB",
		`echo '{"apiVersion":"` + execVersion + `","status":{"clientKeyData":"s3cret"}}'`: "not a pair",
	} {
		config := serve(t, true, echoIdentity)
		dir := withPlugin(t, config, script)
		c := open(t, config, Options{})
		for range 2 {
			if got := ask(c.AsProxy(), request(t, "GET", "/", "")); !strings.Contains(got, `exec plugin "sh"`) || !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
				t.Errorf("%s: got %q, want %q", script, got, want)
			}
		}
		expect(t, read(dir, "runs"), "\n")
	}
}

func TestAHangingPluginIsKilledWithItsChildren(t *testing.T) {
	config := serve(t, true, echoIdentity)
	dir := withPlugin(t, config, "sleep 600 >alive & wait")
	must(t, syscall.Mkfifo(filepath.Join(dir, "alive"), 0o600))
	c := open(t, config, Options{ExecTimeout: 2 * time.Second})

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := c.AsProxy().RoundTrip(request(t, "GET", "/", "").WithContext(ctx))
	if problem, ok := errors.AsType[*diagnosis.Problem](err); !ok || problem.Kind != diagnosis.ExecPlugin {
		t.Errorf("an impatient request got %v", err)
	}
	alive, err := os.Open(filepath.Join(dir, "alive"))
	must(t, err)
	defer alive.Close()
	if got := ask(c.AsProxy(), request(t, "GET", "/", "")); !strings.Contains(got, "--exec-timeout (2s)") {
		t.Errorf("a patient request got %q", got)
	}
	must(t, alive.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(alive) // ends when the child has
	must(t, err)
}
