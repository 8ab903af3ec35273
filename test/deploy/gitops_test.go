package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// controller stands for a controller's own manifests: its kind, its name, its container's and its NetworkPolicy's.
const controller = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: %[2]s}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: %[4]s}
spec: {podSelector: {}, ingress: [{ports: [{port: 8080}]}]}
---
apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: %[2]s
      containers:
        - name: %[3]s
          image: registry.example/controller:1
          securityContext:
            {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
`

const argoController = "argocd-application-controller"

var argoManifests = fmt.Sprintf(controller, "StatefulSet", argoController, argoController, argoController+"-network-policy")

func withComponents(t *testing.T, base string, components ...string) manifests {
	dir := t.TempDir()
	bed.Check(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(root+"/deploy")))
	write(t, filepath.Join(dir, "base.yaml"), []byte(base))
	write(t, filepath.Join(dir, "kustomization.yaml"),
		[]byte("resources: [base.yaml]\ncomponents: [deploy/"+strings.Join(components, ", deploy/")+"]"))
	return parse(t, bed.Output(t, exec.Command(bed.Tool(t, assets.Kustomize), "build", dir)))
}

func TestTheControllersSidecarIsAcceptedAndServesItsClustersAndItsOwn(t *testing.T) {
	t.Parallel()
	fluxManifests := func(name string) string {
		return fmt.Sprintf(controller, "Deployment", name, "manager", "allow-scraping")
	}
	for name, c := range map[string]struct{ command, base string }{
		argoController:         {"argocd", argoManifests},
		"kustomize-controller": {"flux", fluxManifests("kustomize-controller")},
		"helm-controller":      {"flux", fluxManifests("helm-controller")},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := bed.Shared(t)
			admin, all := cluster.Client(bed.Admin), withComponents(t, c.base, c.command+"/sidecar")
			namespace := restricted(admin, bed.UniqueName(c.command))
			install(t, admin, namespace, all)
			bed.Contains(t, string(all.ofKind("NetworkPolicy")[0].raw), "7445")
			pod, prod := newPod(t, namespace, all), relay.StartTCP(t, cluster.Endpoint).Endpoint
			pod.mount(all, nil)

			// The controllers' own manifests give these rights. Flux's are an administrator's.
			admin.Grant(pod.account, namespace, bed.Allow("secrets", "list", "watch"))
			secret := bed.ArgoSecret(t, "prod", prod.URL, bed.ArgoConfig(prod, bed.Admin))
			if c.command == "flux" {
				admin.Grant(pod.account, namespace, bed.Allow("secrets", "patch"))
				secret = bed.ClusterAPISecret(t, bed.KubeContext{Name: "prod", Endpoint: prod, User: bed.Admin})
			}
			path := bed.Secrets(namespace) + "/" + admin.Create(bed.Secrets(namespace), secret).Name
			bed.Output(t, bed.Watchproxy(t, c.command, "attach", "--namespace="+namespace,
				"--kubeconfig="+bed.Kubeconfig(t, bed.KubeContext{Name: "hub", Endpoint: cluster.Endpoint, User: bed.Admin})))

			sidecar, manager := pod.InitContainers[0], pod.Containers[0]
			if !slices.Contains(sidecar.Args, "--connect-listen="+strings.TrimPrefix(manager.env("HTTPS_PROXY"), "http://")) {
				t.Fatalf("the controller goes to %q, and the sidecar runs with %q", manager.env("HTTPS_PROXY"), sidecar.Args)
			}
			for i, arg := range sidecar.Args {
				sidecar.Args[i] = strings.ReplaceAll(arg, "$(POD_NAMESPACE)", namespace)
			}
			proxy := pod.run(sidecar, cluster.Endpoint, nil,
				"--connect-listen=127.0.0.1:0", "--reload-interval=50ms", "--write-kubeconfig-token-file="+pod.tokenFile())

			account := pod.localize(manager, accountDir)
			inCluster := bed.Endpoint{URL: cluster.URL, CA: read(t, account+"/ca.crt"), ProxyURL: proxy.ConnectURL}
			expectSharing(t, inCluster, bed.User{Name: pod.account.Name, Token: string(read(t, account+"/token"))}, namespace)
			_, added, _ := strings.Cut(manager.env("SSL_CERT_DIR"), ":")
			bed.Contains(t, string(inCluster.CA), string(read(t, pod.localize(manager, added)+"/watchproxy.crt")))

			admin.Patch(path, secret)
			proxy.WaitLog(`"message":"attached"`)
		})
	}
}

func TestArgoCDsHelmValuesAddWhatItsComponentDoes(t *testing.T) {
	t.Parallel()
	type additions struct{ InitContainers, Env, VolumeMounts, Volumes []bed.Map }
	values := decode[struct{ Controller additions }](t, read(t, root+"/deploy/argocd/sidecar-values.yaml"))
	patched := decode[struct {
		Spec struct {
			additions
			Containers []additions
		}
	}](t, []byte(podTemplate(t, withComponents(t, argoManifests, "argocd/sidecar")))).Spec
	patched.Env, patched.VolumeMounts = patched.Containers[0].Env, patched.Containers[0].VolumeMounts
	if !reflect.DeepEqual(values.Controller, patched.additions) || len(patched.InitContainers) == 0 {
		t.Errorf("the values have\n%v\nand the component\n%v", values.Controller, patched.additions)
	}
}

func TestArgoCDsPluginIsCopiedBeforeTheSidecarStarts(t *testing.T) {
	t.Parallel()
	admin, all := bed.Shared(t).Client(bed.Admin), withComponents(t, argoManifests, "argocd/sidecar", "argocd/k8s-auth")
	install(t, admin, restricted(admin, bed.UniqueName("argocd")), all)
	pod := specOfPod(t, all)
	copier, sidecar := pod.InitContainers[0], pod.InitContainers[1]
	if copier.Image != pod.Containers[0].Image || !slices.Contains(sidecar.Args, "--cluster-secret-exec=argocd-k8s-auth aws") ||
		sidecar.VolumeMounts[len(sidecar.VolumeMounts)-1].Name != copier.VolumeMounts[0].Name {
		t.Errorf("got %+v", pod.InitContainers)
	}
}
