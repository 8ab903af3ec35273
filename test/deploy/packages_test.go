package deploy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const version = "v0.0.1-test"

// build runs a command that may take longer than the bed's patience.
func build(t *testing.T, dir string, env []string, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

func expectWorkingBinary(t *testing.T, binary, version string) {
	t.Helper()
	command := func(args ...string) *exec.Cmd {
		cmd := bed.Watchproxy(t, args...)
		cmd.Path, cmd.Dir = binary, t.TempDir()
		return cmd
	}
	if printed := bed.Output(t, command("version")); !strings.Contains(printed, version) {
		t.Errorf("the version is not stamped in: %s", printed)
	}
	cluster, state := bed.Shared(t), t.TempDir()
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: cluster.Endpoint, User: bed.Reader})
	process := bed.Start(t, command("serve", "--kubeconfig="+kubeconfig, "--state-dir="+state, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"))
	serving := decode[struct{ Listen, Admin string }](t, []byte(process.WaitLog(`"message":"serving"`)))
	proxy := bed.Endpoint{URL: "https://" + serving.Listen, CA: read(t, filepath.Join(state, "ca.crt"))}
	expectSharing(t, proxy, cluster.NewUser(), cluster.Client(bed.Admin).NewNamespace())
	bed.NewClient(t, bed.Endpoint{URL: "http://" + serving.Admin}, bed.Anonymous).Get("/")
}

func TestTheArchiveTheImageAndAnInstallFromACloneEachShareAWatch(t *testing.T) {
	t.Parallel()
	dist, clone, bin := t.TempDir(), t.TempDir(), t.TempDir()
	build(t, root, nil, "make", "dist", "DIST="+dist, "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	archive := fmt.Sprintf("watchproxy_%s_%s_%s.tar.gz", version, runtime.GOOS, runtime.GOARCH)
	want := fmt.Sprintf("%x  %s\n", sha256.Sum256(read(t, filepath.Join(dist, archive))), archive)
	if got := string(read(t, filepath.Join(dist, "checksums.txt"))); got != want {
		t.Errorf("checksums.txt has %q, want %q", got, want)
	}
	build(t, dist, nil, "tar", "-xzf", archive)
	expectWorkingBinary(t, filepath.Join(dist, "watchproxy"), version)
	expectImage(t)

	build(t, root, nil, "git", "clone", "--quiet", ".", clone)
	// With the flags of `make dist`, this finds every package compiled.
	env := []string{"GOBIN=" + bin, "CGO_ENABLED=0", "GOFLAGS=" + os.Getenv("GOFLAGS") + " -race=false -trimpath"}
	build(t, clone, env, "make", "install", "VERSION="+version)
	installed := filepath.Join(bin, "watchproxy")
	expectWorkingBinary(t, installed, version)

	build(t, clone, nil, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "--message=Untagged")
	commit := bed.Output(t, exec.Command("git", "-C", clone, "rev-parse", "HEAD"))[:12]
	for _, install := range [][]string{{"make", "install"}, {"go", "install", "-buildvcs=true", "./cmd/watchproxy"}} {
		build(t, clone, env, install[0], install[1:]...)
		bed.Contains(t, bed.Output(t, exec.Command(installed, "version")), "v"+chartVersion(t)+"+"+commit+" ")
	}
}

func TestTheImageIsBuiltFromEveryFolderThatTheCommandNeeds(t *testing.T) {
	t.Parallel()
	const module = "github.com/watchproxy/watchproxy/"
	allowed := strings.Fields(string(read(t, filepath.Join(root, ".dockerignore"))))
	packages := bed.Output(t, exec.Command("go", "-C", root, "list", "-deps", "./cmd/watchproxy"))
	bed.Contains(t, packages, module+"proxy")
	for name := range strings.FieldsSeq(packages) {
		path, ours := strings.CutPrefix(name, module)
		if folder, _, _ := strings.Cut(path, "/"); ours && !slices.Contains(allowed, "!"+folder) {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}
