package deploy

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

func chartVersion(t *testing.T) string {
	described := decode[struct{ Version, AppVersion string }](t, read(t, chart+"/Chart.yaml"))
	if described.AppVersion != described.Version {
		t.Errorf("the chart has %+v", described)
	}
	return described.Version
}

func TestTheBinaryTheChartTheExamplesAndTheChangelogHaveOneVersion(t *testing.T) {
	t.Parallel()
	want := chartVersion(t)
	if printed := bed.Output(t, bed.Watchproxy(t, "version")); !regexp.MustCompile(`^watchproxy v` + want + `[ +]`).MatchString(printed) {
		t.Errorf("the chart is %s, and the binary %s", want, printed)
	}
	if newest := regexp.MustCompile(`(?m)^## (\d.*)`).FindSubmatch(read(t, root+"/CHANGELOG.md")); string(newest[1]) != want {
		t.Errorf("the chart is %s, and the changelog's newest version %s", want, newest[1])
	}
	named := bed.Output(t, exec.Command("git", "-C", root, "grep", "-Eo", `registry.example/watchproxy:[^" ]+`, "--", "deploy/*.yaml"))
	for image := range strings.FieldsSeq(named + specOfPod(t, render(t, "default", "")).Containers[0].Image) {
		if !strings.HasSuffix(image, ":"+want) {
			t.Errorf("%s is not of version %s", image, want)
		}
	}
}

func TestActionlintPassesTheReleaseWorkflow(t *testing.T) {
	t.Parallel()
	bed.Output(t, exec.Command(bed.Tool(t, assets.Actionlint), root+"/.github/workflows/release.yaml"))
}

// expectImage builds the image twice, and runs the program in it. The tests of deploy/image look at the rest.
func expectImage(t *testing.T) {
	t.Helper()
	first, second := t.TempDir(), t.TempDir()
	for _, dist := range []string{first, second} {
		build(t, root, nil, "make", "image", "DIST="+dist, "VERSION="+version, "ARCHES="+runtime.GOARCH, "IMAGE=")
	}
	if !bytes.Equal(read(t, first+"/image.tar"), read(t, second+"/image.tar")) {
		t.Error("two builds of the image differ")
	}
	build(t, first, nil, "tar", "-xf", "image.tar")
	bed.Contains(t, string(read(t, first+"/index.json")), "registry.example/watchproxy:"+chartVersion(t))
	blobs, err := filepath.Glob(first + "/blobs/sha256/*")
	bed.Check(t, err)
	for _, blob := range blobs {
		if bytes.HasPrefix(read(t, blob), []byte("\x1f\x8b")) {
			build(t, first, nil, "tar", "-xzf", blob)
		}
	}
	if runtime.GOOS == "linux" {
		expectWorkingBinary(t, first+"/usr/local/bin/watchproxy", version)
	}
}
