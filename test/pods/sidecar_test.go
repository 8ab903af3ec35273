//go:build pods

package pods

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const inOperator = "kubectl -n watchproxy-operator "

func newOperator(t *testing.T) (*shell, consumer) {
	s := newShell(t, "watchproxy-operator")
	s.run("kubectl create namespace watchproxy-operator")
	s.allow("watchproxy-operator", "operator", "services")
	return s, consumer{s, "watchproxy-operator", "deploy/operator -c operator"}
}

// inNamespace has each kubectl of a script use the operator's namespace.
func inNamespace(script string) string { return strings.ReplaceAll(script, "kubectl ", inOperator) }

func TestEachSidecarRecipeServesItsOperator(t *testing.T) {
	steps := manual(t, "sidecar.md", "Set it up")
	for _, recipe := range []string{"controller-runtime", "fabric8", "in-cluster-config"} {
		t.Run(recipe, func(t *testing.T) {
			s, operator := newOperator(t)
			// A recipe's own commands are the indented lines of its comment.
			comment := regexp.MustCompile(`(?m)^#   (.*)`).FindAllStringSubmatch(read(t, root+"/deploy/sidecar/"+recipe+"/kustomization.yaml"), -1)
			var preparation string
			for _, line := range comment {
				preparation += line[1] + "\n"
			}
			s.run(inNamespace(preparation), strings.Replace(steps[0], "controller-runtime", recipe, 1)+" | "+inOperator+"apply -f -",
				inOperator+"rollout status deploy/operator")
			operator.expectUndisturbed()
			bed.Contains(t, s.run(strings.Replace(steps[1], "NAMESPACE", "watchproxy-operator", 1)), "services")
		})
	}
}

func TestASidecarOnTheHostsNetworkIsRolledWithNoPortInUse(t *testing.T) {
	s, operator := newOperator(t)
	s.write("kustomization.yaml", "{resources: [deploy/sidecar/controller-runtime], components: [deploy/sidecar/host-network]}")
	s.run(inOperator+"apply -k .", inOperator+"rollout status deploy/operator")
	operator.expectUndisturbed()
	first := s.run(inOperator + "get pods -o name")
	s.run(inOperator+"rollout restart deploy/operator", inOperator+"rollout status deploy/operator", inOperator+"wait --for=delete "+first)
	operator.expectUndisturbed()
	if got := s.run(inOperator + "get pods -o 'jsonpath={..hostNetwork} {..restartCount}'"); got != "true 0 0" {
		t.Errorf("hostNetwork and the restarts are %q", got)
	}
}

// argoCD has the names of Argo CD's own manifests, and the probe as its controller.
const argoCD = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: argocd-application-controller}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: argocd-application-controller-network-policy}
spec: {podSelector: {}, ingress: [{ports: [{port: 8082}]}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: argocd-application-controller}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: argocd-application-controller
      containers: [{name: argocd-application-controller, image: IMAGE}]
`

func TestArgoCDsSidecarServesItsOwnClusterAndAnAttachedOne(t *testing.T) {
	const inArgo, name = "kubectl -n argocd ", "argocd-application-controller"
	s := newShell(t, "argocd")
	s.write("argocd.yaml", strings.Replace(argoCD, "IMAGE", probeImage(), 1))
	additions := strings.NewReplacer("IMAGE", repository(), "TAG", `"`+*tag+`"`).Replace(blocks(t, "gitops.md", "Argo CD", "yaml")[0])
	s.write("kustomization.yaml", "namespace: argocd\nresources: [argocd.yaml]\n"+additions)
	attach, _, _ := strings.Cut(strings.TrimPrefix(blocks(t, "gitops.md", "Argo CD", "console")[0], "$ "), "\n")
	s.allow("argocd", name, "services")
	s.run("kubectl create namespace argocd", inArgo+"create role secrets --verb=get,list,watch --resource=secrets",
		inArgo+"create rolebinding secrets --role=secrets --serviceaccount=argocd:"+name,
		"cp -R deploy/argocd/sidecar .", "kubectl apply -k .", inArgo+"rollout status statefulset/"+name)
	consumer{s, "argocd", name + "-0 -c " + name}.expectUndisturbed()

	// The same cluster stands for a remote one, under another name.
	own := s.run(inArgo + `get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\.crt}'`)
	remote, user := bed.Endpoint{URL: "https://kubernetes.default.svc.cluster.local", CA: []byte(own + "\n")}, bed.User{Token: s.run(inArgo + "create token " + name)}
	secret, err := json.Marshal(bed.ArgoSecret(t, "prod", remote.URL, bed.ArgoConfig(remote, user)).With(bed.Map{"apiVersion": "v1", "kind": "Secret"}))
	bed.Check(t, err)
	s.write("secret.json", string(secret))
	s.run(inArgo+"create -f secret.json", attach)

	var attached struct{ TLSClientConfig struct{ CAData []byte } }
	config, err := base64.StdEncoding.DecodeString(s.run(inArgo + "get secret cluster-prod -o 'jsonpath={.data.config}'"))
	bed.Check(t, err)
	bed.Check(t, json.Unmarshal(config, &attached))
	remote.CA = attached.TLSClientConfig.CAData
	controller := inArgo + "exec -i " + name + "-0 -c " + name + " -- sh -c "
	s.run(controller + "'cat >/tmp/prod' <" + bed.Kubeconfig(t, bed.KubeContext{Name: "prod", Endpoint: remote, User: user}))
	if loaded := s.start(controller + "'KUBECONFIG=/tmp/prod probe'").WaitLog("load 200"); strings.HasSuffix(loaded, "source=") {
		t.Errorf("the attached cluster was not served by the sidecar: %s", loaded)
	}
	bed.Contains(t, s.run(manual(t, "gitops.md", "Argo CD")[0]), "in-cluster", "prod", "services")
}
