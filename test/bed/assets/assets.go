// Package assets finds the programs that tests run, and fetches or builds those that are missing.
//
// It looks in KUBEBUILDER_ASSETS, on the PATH for Python and Chromium, and then in the user's cache directory.
// What is missing comes from conda-forge if micromamba is on the PATH, and otherwise from setup-envtest, the Go
// module proxy or Debian's packages. etcd is built from test/tools. Nothing needs root, and everything goes into the
// cache directory. Any number of processes may ask at once.
package assets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// Tool is the name of a program.
type Tool string

// The programs that Path knows.
const (
	APIServer    Tool = "kube-apiserver"
	Etcd         Tool = "etcd"
	Kubectl      Tool = "kubectl"
	Helm         Tool = "helm"
	Kustomize    Tool = "kustomize"
	GolangciLint Tool = "golangci-lint"
	KCP          Tool = "kcp"
	K9s          Tool = "k9s"
	Stern        Tool = "stern"
	Prometheus   Tool = "prometheus"
	Promtool     Tool = "promtool"
	Actionlint   Tool = "actionlint"
	Syft         Tool = "syft"
	// Python is an interpreter that can import the Kubernetes client.
	Python   Tool = "python3"
	Chromium Tool = "chromium"
	// ArgoCD is each of Argo CD's programs, as ARGOCD_BINARY_NAME chooses.
	ArgoCD              Tool = "argocd"
	Redis               Tool = "redis-server"
	KustomizeController Tool = "kustomize-controller"
	// HelmController is never fetched: it must be in KUBEBUILDER_ASSETS.
	HelmController Tool = "helm-controller"
	// Containerd comes with all else that a node needs from Debian.
	Containerd Tool = "containerd"
	CoreDNS    Tool = "coredns"
	Busybox    Tool = "busybox-static"
	// Fabric8 is a folder of jars: the Java client, and all that it needs.
	Fabric8 Tool = "fabric8"
	// Standalone is k8s.io/apiextensions-apiserver.
	Standalone Tool = "apiextensions-apiserver"
)

const (
	versionEnv     = "WATCHPROXY_TEST_KUBE_VERSION"
	currentVersion = "1.34.3"
	etcdModule     = "go.etcd.io/etcd/server/v3"
)

// KubeVersion is the version of kube-apiserver under test: WATCHPROXY_TEST_KUBE_VERSION, or 1.34.3.
func KubeVersion() string { return cmp.Or(os.Getenv(versionEnv), currentVersion) }

// release says where one version of a tool can be had.
type release struct {
	tool Tool
	// version is "any" for a tool that may come from Debian, which chooses the version.
	version string
	// conda is conda-forge's package and its version.
	conda     string
	goPackage string
	debian    *debianProgram
	module    *moduleProgram
}

func releaseOf(tool Tool) (release, error) {
	pinned := func(version, conda, goPackage string) (release, error) {
		return release{tool: tool, version: version, conda: conda + "=" + version, goPackage: goPackage}, nil
	}
	switch tool {
	case APIServer:
		return pinned(KubeVersion(), "kubernetes-server", "")
	case Kubectl:
		return pinned(currentVersion, "kubernetes-client", "")
	case Helm:
		return pinned("4.2.0", "kubernetes-helm", "helm.sh/helm/v4/cmd/helm")
	case Kustomize:
		return pinned("5.8.1", "kustomize", "sigs.k8s.io/kustomize/kustomize/v5")
	case GolangciLint:
		return pinned("2.12.2", "golangci-lint", "github.com/golangci/golangci-lint/v2/cmd/golangci-lint")
	case Prometheus: // Debian's has no Kubernetes discovery
		return pinned("2.34.0", "prometheus", "")
	case Actionlint:
		return pinned("1.7.12", "actionlint", "github.com/rhysd/actionlint/cmd/actionlint")
	case Syft:
		return pinned("1.44.0", "syft", "github.com/anchore/syft/cmd/syft")
	case Promtool:
		return release{tool: tool, version: "any", debian: &debianProgram{
			pkg: "prometheus", path: "/usr/bin/promtool", otherwise: "put promtool in KUBEBUILDER_ASSETS",
		}}, nil
	case Python:
		return release{tool: tool, version: "any", conda: "python-kubernetes=35.0.0", debian: &debianProgram{
			pkg: "python3-kubernetes", path: "/usr/bin/python3",
			otherwise: "install micromamba, or put a python3 with the package \"kubernetes\" on the PATH",
		}}, nil
	case Chromium:
		return release{tool: tool, version: "any", debian: &debianProgram{
			pkg: "chromium-headless-shell", path: "/usr/lib/chromium/chromium-headless-shell",
			otherwise: "install Chromium or Google Chrome, and put it on the PATH or name it in " + chromiumEnv,
		}}, nil
	case Containerd:
		return release{tool: tool, version: "any", debian: &debianProgram{
			pkg: "containerd runc containernetworking-plugins nftables", path: "/usr/bin/containerd", otherwise: "name a cluster in CLUSTER",
		}}, nil
	case CoreDNS:
		return pinned("1.8.4", "coredns", "")
	case Busybox:
		return release{tool: tool, version: "any", debian: &debianProgram{
			pkg: "busybox-static", path: "/bin/busybox", otherwise: "put a static Linux busybox in KUBEBUILDER_ASSETS, as busybox-static",
		}}, nil
	case Fabric8:
		return release{tool: tool, version: fabric8Version}, nil
	case KCP:
		return release{tool: tool, version: "0.26.0", module: &kcp}, nil
	case K9s:
		return pinned("0.50.18", "k9s", "")
	case Stern:
		return pinned("1.34.0", "stern", "github.com/stern/stern")
	case ArgoCD:
		if hasMicromamba() {
			return pinned("3.4.3", "argocd-cli", "")
		}
		// From 3.3, Argo CD's engine is a folder that the module's download lacks.
		return release{tool: tool, version: "3.2.12", module: &argoCD}, nil
	case Redis:
		return release{tool: tool, version: "any", conda: "redis-server", debian: &debianProgram{
			pkg: "redis-server", path: "/usr/bin/redis-server",
			otherwise: "install micromamba, or put redis-server in KUBEBUILDER_ASSETS",
		}}, nil
	case KustomizeController:
		return release{tool: tool, version: fluxVersion, module: inFlux(".")}, nil
	case HelmController:
		return release{}, fmt.Errorf("%s is never fetched: put it in KUBEBUILDER_ASSETS", tool)
	case Standalone: // in Flux's module, so that Kubernetes is compiled once for both
		return release{tool: tool, version: fluxVersion, module: inFlux("k8s.io/apiextensions-apiserver")}, nil
	case Etcd:
		version, err := etcdVersion()
		return release{tool: tool, version: version}, err
	}
	return release{}, fmt.Errorf("unknown tool %q", tool)
}

// Path returns the path of a tool, which it first fetches if need be.
func Path(ctx context.Context, tool Tool) (string, error) {
	if path, err := provided(ctx, tool); path != "" || err != nil {
		return path, err
	}
	r, err := releaseOf(tool)
	if err != nil {
		return "", err
	}
	dir, unlock, err := lockDir(string(tool) + "-" + r.version)
	if err != nil {
		return "", err
	}
	defer unlock()

	// The link is made last, so an interrupted download is never taken for a whole one.
	link := filepath.Join(dir, string(tool))
	if exists(link) {
		return link, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "fetching %s into %s\n", tool, dir)
	path, err := r.install(ctx, filepath.Join(dir, "files"))
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", tool, err)
	}
	return link, os.Symlink(path, link)
}

func (r release) install(ctx context.Context, dir string) (string, error) {
	bin := filepath.Join(dir, "bin")
	var err error
	switch {
	case r.tool == Etcd:
		// The distributions' etcd predates the progress requests that streaming lists need.
		_, err = runIn(ctx, toolsModule, []string{"CGO_ENABLED=0"},
			"go", "build", "-race=false", "-trimpath", "-o", filepath.Join(bin, "etcd"), etcdModule)
	case r.tool == APIServer && isUnpackaged(r.version):
		err = buildAPIServer(ctx, r.version, dir)
	case r.tool == Fabric8:
		err = fetchFabric8(ctx, dir, filepath.Join(bin, string(r.tool)))
	case r.module != nil:
		err = r.module.build(ctx, r.version, dir, filepath.Join(bin, string(r.tool)))
	case r.conda != "" && hasMicromamba():
		err = installConda(ctx, r.conda, dir)
	case r.debian != nil:
		err = r.debian.unpack(ctx, dir, filepath.Join(bin, string(r.tool)))
	case r.goPackage != "":
		_, err = runIn(ctx, ".", []string{"GOBIN=" + bin}, "go", "install", "-race=false", r.goPackage+"@v"+r.version)
	case r.tool != APIServer && r.tool != Kubectl:
		err = errors.New("install micromamba, or put the program in KUBEBUILDER_ASSETS")
	default:
		// envtest publishes only some patch releases.
		minor := strings.TrimSuffix(r.version, filepath.Ext(r.version)) + ".x"
		bin, err = runIn(ctx, toolsModule, []string{"GOFLAGS="},
			"go", "tool", "setup-envtest", "use", minor, "--bin-dir", dir, "--print", "path")
	}
	return filepath.Join(bin, string(r.tool)), err
}

func hasMicromamba() bool {
	_, err := exec.LookPath("micromamba")
	return err == nil
}

func installConda(ctx context.Context, pkg, dir string, flags ...string) error {
	// All installs share micromamba's package cache, so they take turns.
	_, unlock, err := lockDir("micromamba")
	if err != nil {
		return err
	}
	defer unlock()
	_, err = runIn(ctx, ".", nil, "micromamba", append([]string{
		"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", pkg,
	}, flags...)...)
	return err
}

func etcdVersion() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, toolsModule, "go.mod")
	mod, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	found := regexp.MustCompile(regexp.QuoteMeta(etcdModule) + ` v(\S+)`).FindSubmatch(mod)
	if found == nil {
		return "", fmt.Errorf("%s does not require %s", path, etcdModule)
	}
	return string(found[1]), nil
}
