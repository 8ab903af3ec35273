package assets

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// moduleProgram is a program that `go install` refuses, because its module has replace lines.
type moduleProgram struct {
	module string
	// nested is any folder of the module that is a module of its own, and that the download therefore lacks.
	nested       string
	pkg, ldflags string
}

var kcp = moduleProgram{
	module: "github.com/kcp-dev/kcp", nested: "sdk", pkg: "./cmd/kcp",
	// Without the version of its Kubernetes fork, kcp doesn't start.
	ldflags: "-X k8s.io/component-base/version.gitVersion=v1.31.0+kcp " +
		"-X k8s.io/component-base/version.gitMajor=1 -X k8s.io/component-base/version.gitMinor=31",
}

var argoCD = moduleProgram{module: "github.com/argoproj/argo-cd/v3", pkg: "./cmd"}

const fluxVersion = "1.9.6"

// inFlux returns a package as kustomize-controller's module builds it.
func inFlux(pkg string) *moduleProgram {
	return &moduleProgram{module: "github.com/fluxcd/kustomize-controller", nested: "api", pkg: pkg}
}

// build compiles a copy of the module. Optimisation is off, to compile sooner.
func (p moduleProgram) build(ctx context.Context, version, dir, output string) error {
	// Programs of one module take turns. Side by side, each would compile all that they share.
	_, unlock, err := lockDir(strings.ReplaceAll(p.module, "/", "-"))
	if err != nil {
		return err
	}
	defer unlock()
	env := []string{"GOFLAGS=-buildvcs=false", "CGO_ENABLED=0"}
	downloaded, err := runIn(ctx, toolsModule, env, "go", "mod", "download", "-json", p.module+"@v"+version)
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
	if nested := p.module + "/" + p.nested; p.nested != "" {
		_, err = runIn(ctx, ".", env, "go", "-C", source, "mod", "edit", "-replace="+nested+"="+nested+"@v"+version)
		if err != nil {
			return err
		}
	}
	_, err = runIn(ctx, ".", env, "go", "-C", source, "build", "-mod=mod", "-trimpath",
		"-gcflags=all=-dwarf=false -N -l", "-ldflags=-s -w "+p.ldflags, "-o", output, p.pkg)
	return err
}
