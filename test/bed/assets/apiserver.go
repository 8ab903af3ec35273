package assets

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const kubernetesModule = "k8s.io/kubernetes"

// isUnpackaged reports whether a release is newer than the one that the package sources are known to have.
func isUnpackaged(release string) bool {
	parsed, err := version.ParseSemantic(release)
	return err == nil && parsed.GreaterThan(version.MustParseSemantic(currentVersion))
}

// buildAPIServer builds a release of kube-apiserver from the Go module proxy, in a module of its own under dir.
// Kubernetes replaces its libraries with folders that the download lacks, so that module names their releases.
func buildAPIServer(ctx context.Context, release, dir string) error {
	source := filepath.Join(dir, "source")
	if err := os.MkdirAll(source, 0o755); err != nil {
		return err
	}
	goTool := func(args ...string) (string, error) {
		env := []string{"GOFLAGS=", "CGO_ENABLED=0", "GOWORK=off"}
		return runIn(ctx, ".", env, "go", append([]string{"-C", source}, args...)...)
	}
	if _, err := goTool("mod", "init", "apiserver"); err != nil {
		return err
	}
	kubernetes := kubernetesModule + "@v" + release
	path, err := goTool("list", "-m", "-f", "{{.GoMod}}", kubernetes)
	if err != nil {
		return err
	}
	described, err := goTool("mod", "edit", "-json", path)
	if err != nil {
		return err
	}
	var module struct {
		Replace []struct{ Old struct{ Path string } }
	}
	if err := json.Unmarshal([]byte(described), &module); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	edit := []string{"mod", "edit", "-require=" + kubernetes}
	minorAndPatch := strings.TrimPrefix(release, "1.")
	for _, library := range module.Replace {
		edit = append(edit, fmt.Sprintf("-replace=%[1]s=%[1]s@v0.%s", library.Old.Path, minorAndPatch))
	}
	if _, err := goTool(edit...); err != nil {
		return err
	}

	minor, _, _ := strings.Cut(minorAndPatch, ".")
	stamp := fmt.Sprintf("-X %[1]s.gitVersion=v%s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%s",
		"k8s.io/component-base/version", release, minor)
	// Kubernetes' own packages are most of the build, and compile much faster without optimization.
	_, err = goTool("build", "-mod=mod", "-gcflags=all=-dwarf=false", "-gcflags=k8s.io/...=-dwarf=false -N -l",
		"-ldflags=-s -w "+stamp, "-o", filepath.Join(dir, "bin", string(APIServer)), kubernetesModule+"/cmd/kube-apiserver")
	return err
}
