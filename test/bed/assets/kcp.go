package assets

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
)

const (
	kcpModule = "github.com/kcp-dev/kcp"
	// kcpStamp gives kcp the version of its Kubernetes fork, without which it doesn't start.
	kcpStamp = "-X k8s.io/component-base/version.gitVersion=v1.31.0+kcp -X k8s.io/component-base/version.gitMajor=1 -X k8s.io/component-base/version.gitMinor=31"
)

// buildKCP builds a copy of the module, because `go install` refuses its replace lines.
func buildKCP(ctx context.Context, version, dir string) error {
	env := []string{"GOFLAGS=", "CGO_ENABLED=0"}
	downloaded, err := runIn(ctx, toolsModule, env, "go", "mod", "download", "-json", kcpModule+"@v"+version)
	if err != nil {
		return err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal([]byte(downloaded), &module); err != nil {
		return err
	}
	source := filepath.Join(dir, "source")
	if err := os.CopyFS(source, os.DirFS(module.Dir)); err != nil {
		return err
	}
	defer os.RemoveAll(source)
	// The download lacks the folders that are modules of their own.
	sdk := kcpModule + "/sdk"
	if _, err := runIn(ctx, ".", env, "go", "-C", source, "mod", "edit", "-replace="+sdk+"="+sdk+"@v"+version); err != nil {
		return err
	}
	_, err = runIn(ctx, ".", env, "go", "-C", source, "build", "-mod=mod", "-gcflags=all=-dwarf=false -N -l", "-ldflags=-s -w "+kcpStamp,
		"-o", filepath.Join(dir, "bin", "kcp"), "./cmd/kcp")
	return err
}
