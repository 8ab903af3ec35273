//go:build pods

// Package pods follows the manual on a cluster that runs pods. `make test-pods` builds the image and runs it.
//
// The tests take turns, since the manual's names are fixed. Each refuses a cluster that has one of its namespaces.
package pods

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

const (
	root  = "../.."
	built = root + "/bin/pods"
	// patience covers a kubelet's back-off, and its minute between updates of a volume.
	patience = 4 * time.Minute
)

var (
	pushedTo = flag.String("image", "", "the repository that the image was pushed to, if it is not to be loaded")
	tag      = flag.String("tag", "", "the image's tag")
	arch     = flag.String("arch", "", "the nodes' architecture")

	kubeconfig, load = os.Getenv("WATCHPROXY_TEST_CLUSTER"), os.Getenv("WATCHPROXY_TEST_LOAD")
)

func repository() string { return cmp.Or(*pushedTo, "registry.example/watchproxy") }

// probeImage stands for an operator, an agent or a controller. It also has a shell.
func probeImage() string { return repository() + "-probe:" + *tag }

func TestMain(m *testing.M) {
	flag.Parse()
	if code := bed.Main(supplyImages); code != 0 {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

func supplyImages(t bed.T) {
	if kubeconfig == "" || (load == "") == (*pushedTo == "") {
		t.Fatalf("run `make test-pods`, and with CLUSTER give either LOAD or IMAGE")
	}
	dir, archive := bed.BusyboxDir(t, "sh", "cat", "tar", "httpd", "test"), t.TempDir()+"/probe.tar"
	bed.Output(t, exec.Command("cp", built+"/probe", dir))
	bed.PackImage(t, "-name="+probeImage(), "-entrypoint=probe", "-args=", "-output="+archive,
		fmt.Sprint("-push=", *pushedTo != ""), "linux/"+*arch+"="+dir)
	if load != "" {
		for _, path := range []string{built + "/image.tar", archive} {
			bed.Output(t, exec.Command("sh", "-c", load+` "$0"`, path))
		}
	}
}

// shell is a user's terminal, in a copy of deploy/ that names the images under test.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// newShell removes the namespaces when the test ends, and the release in any that is called watchproxy.
func newShell(t *testing.T, namespaces ...string) *shell {
	s, bin := &shell{t: t, dir: t.TempDir()}, t.TempDir()
	for name, path := range map[string]string{"kubectl": bed.Tool(t, assets.Kubectl), "helm": bed.Tool(t, assets.Helm), "watchproxy": bed.Binary(t)} {
		bed.Check(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	s.env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "PATH="+bin+":"+os.Getenv("PATH"), "KUBECACHEDIR="+t.TempDir())
	s.copyDeploy()

	all := strings.Join(namespaces, " ")
	if found := s.run("kubectl get namespace --ignore-not-found -o name " + all); found != "" {
		t.Fatalf("the cluster already has %s, which this test would delete", found)
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, namespace := range namespaces {
				state, _ := s.try(fmt.Sprintf(`kubectl -n %[1]s get pods,events; for pod in $(kubectl -n %[1]s get pods -o name); do
					kubectl -n %[1]s logs $pod --all-containers --prefix --ignore-errors --tail=15; done`, namespace))
				t.Log(state)
			}
		}
		if strings.Contains(" "+all+" ", " watchproxy ") {
			s.run("helm uninstall watchproxy -n watchproxy --ignore-not-found")
		}
		s.run("kubectl delete namespace --ignore-not-found " + all)
	})
	return s
}

func (s *shell) copyDeploy() {
	dir := filepath.Join(s.dir, "deploy")
	bed.Check(s.t, os.CopyFS(dir, os.DirFS(root+"/deploy")))
	replacements := map[*regexp.Regexp]string{
		regexp.MustCompile(`registry.example/watchproxy:[\w.]+`):    repository() + ":" + *tag,
		regexp.MustCompile(`registry.example/(agent|operator):\w+`): probeImage(),
		regexp.MustCompile(`appVersion: .*`):                        "appVersion: " + *tag,
	}
	bed.Check(s.t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		content := read(s.t, path)
		for pattern, replacement := range replacements {
			content = pattern.ReplaceAllLiteralString(content, replacement)
		}
		return os.WriteFile(path, []byte(content), 0o600)
	}))
}

func (s *shell) command(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = s.dir, s.env, time.Second
	return cmd
}

// try returns what a script printed. Its error has the standard error. It works in a cleanup.
func (s *shell) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := s.command(ctx, script)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", script, err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func (s *shell) run(scripts ...string) (last string) {
	s.t.Helper()
	for _, script := range scripts {
		var err error
		last, err = s.try(script)
		bed.Check(s.t, err)
	}
	return last
}

// fail runs a script that must fail, and returns all that it printed.
func (s *shell) fail(script string) string {
	s.t.Helper()
	output, err := s.try(script)
	if err == nil {
		s.t.Fatalf("%s succeeded: %s", script, output)
	}
	return strings.TrimPrefix(err.Error(), script)
}

// await runs a script until it prints the text.
func (s *shell) await(script, text string) (output string) {
	s.t.Helper()
	bed.Within(s.t, patience, func() (err error) {
		if output, err = s.try(script); err == nil && !strings.Contains(output, text) {
			err = fmt.Errorf("%s printed no %q:\n%s", script, text, output)
		}
		if err != nil {
			bed.Sleep(s.t.Context(), time.Second) // each try starts a kubectl
		}
		return err
	})
	return output
}

func (s *shell) start(script string) *bed.Process {
	return bed.Start(s.t, s.command(context.Background(), script))
}

func (s *shell) write(name, content string) {
	bed.Check(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	bed.Check(t, err)
	return string(content)
}

// blocks returns the code blocks of one language under a heading of the manual.
func blocks(t *testing.T, page, heading, language string) (found []string) {
	t.Helper()
	_, section, _ := strings.Cut(read(t, root+"/docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		found = append(found, strings.TrimSpace(strings.ReplaceAll(block[1], "=IMAGE", "="+repository())))
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s under %q", page, language, heading)
	}
	return found
}

// manual returns the commands under a heading, block by block.
func manual(t *testing.T, page, heading string) []string { return blocks(t, page, heading, "sh") }
