package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const everything = "testdata/everything.yaml"

func TestHelmLintPasses(t *testing.T) {
	t.Parallel()
	bed.Output(t, helm(t, "lint", "--strict", chart))
	bed.Output(t, helm(t, "lint", "--strict", chart, "--values="+everything))
}

func TestThePlainManifestsAreCurrentAndAccepted(t *testing.T) {
	t.Parallel()
	rendered := bed.Output(t, template(t, "watchproxy", string(read(t, root+"/deploy/kustomize/values.yaml"))))
	if strings.TrimSpace(rendered) != strings.TrimSpace(string(read(t, root+"/deploy/kustomize/watchproxy.yaml"))) {
		t.Error("deploy/kustomize/watchproxy.yaml differs from the chart; run `make manifests`")
	}
	admin := bed.Shared(t).Client(bed.Admin)
	install(t, admin, restricted(admin, "watchproxy"), kustomize(t, "kustomize"))
}

func TestARestrictedNamespaceAcceptsTheChartAndRefusesAWorsePod(t *testing.T) {
	t.Parallel()
	type argoCD struct {
		Source struct {
			Helm struct{ ValuesObject json.RawMessage }
		}
	}
	example := func(path string) manifests { return parse(t, string(read(t, root+"/deploy/"+path))) }
	sets := map[string][]byte{
		"defaults":   nil,
		"everything": read(t, everything),
		"argocd":     specOf[argoCD](t, example("argocd/application.yaml"), "Application").Source.Helm.ValuesObject,
		"flux":       specOf[struct{ Values json.RawMessage }](t, example("flux/release.yaml"), "HelmRelease").Values,
	}
	manual := append(read(t, root+"/docs/deployment.md"), read(t, root+"/docs/dashboards.md")...)
	for n, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1) {
		sets[fmt.Sprint("manual-", n)] = block[1]
	}
	bed.Shared(t).Client(bed.Admin).CreateNamespace("argocd") // the examples read its Secrets
	for name, values := range sets {
		t.Run(name, func(t *testing.T) {
			admin := bed.Shared(t).Client(bed.Admin)
			namespace := restricted(admin, bed.UniqueName(name))
			all := render(t, namespace, string(values))
			install(t, admin, namespace, all)

			worse := strings.Replace(podTemplate(t, all), `"allowPrivilegeEscalation":false`, `"allowPrivilegeEscalation":true`, 1)
			if answer := createPod(t, admin, namespace, worse); answer.Code != http.StatusForbidden || !strings.Contains(string(answer.Body), "violates PodSecurity") {
				t.Errorf("a pod that may gain privileges got %d: %s", answer.Code, answer.Body)
			}
		})
	}
}

func TestTheChartRefusesBadValuesAndNamesThem(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`{rbac: {create: false}, replicas: 2}`:                                                                                      "need one certificate",
		`{rbac: {create: false}, autoscaling: {enabled: true}}`:                                                                     "need one certificate",
		`{rbac: {create: false}, replicas: 2, tls: {secretName: a}, issuedTokens: {enabled: true}}`:                                 "issuedTokens.secretName",
		`{rbac: {create: false}, autoscaling: {enabled: true}, tls: {certManager: {enabled: true}}, issuedTokens: {enabled: true}}`: "issuedTokens.secretName",
		`{serviceMonitor: {enabled: true}, networkPolicy: {enabled: true, consumers: [{podSelector: {}}]}}`:                         "networkPolicy.scrapers",
		`rbac: {extraRules: [{apiGroups: [apps], resources: [deployments], verbs: [delete]}]}`:                                      "verbs",
		`rbac: {extraRules: [{apiGroups: ["*"], resources: ["*"]}]}`:                                                                "rbac.allowSecrets",
		`rbac: {rules: [{apiGroups: [""], resources: [secrets]}]}`:                                                                  "rbac.allowSecrets",
		`tls: {secretName: a, certManager: {enabled: true}}`:                                                                        "exclude each other",
		`tls: {certManager: {enabled: true, serviceNames: false}}`:                                                                  "tls.certManager.dnsNames",
		`extraVolumes: [{name: config}]`:                                                                                            "a volume named config",
		`replicaCount: 2`:                                                                                                           "replicaCount",
		`tls: {secret: a}`:                                                                                                          "secret",
		`config: {max-stalness: 1m}`:                                                                                                "max-stalness",
		`config: {clusters: {a: {access-log: true}}}`:                                                                               "access-log",
		`config: {admin-listen: ":7444"}`:                                                                                           "admin-listen",
		`config: {write-loop: off}`:                                                                                                 "write-loop",
		`config: {max-cache-bytes: 1Gi}`:                                                                                            "doesn't fit",
		`resources: {limits: {memory: 512m}}`:                                                                                       "memory",
		`kubeconfigSecrets: {../a: b}`:                                                                                              "../a",
		`{rbac: {create: false}, clusterSecrets: {namespaces: [argocd]}}`:                                                           "must outlast the pod",
		`clusterSecrets: {namespaces: ["*"]}`:                                                                                       "namespaces",
		`clusterSecrets: {execEnv: [A]}`:                                                                                            "clusterSecrets.exec",
		`{connect: {enabled: true, port: 443}, tls: {secretName: a}}`:                                                               "connect.port",
		`ingress: {enabled: true}`:                                                                                                  "ingress.host",
		`inCluster: false`:                                                                                                          "no cluster",
		`serviceAccount: {create: false}`:                                                                                           "serviceAccount.name",
		`networkPolicy: {enabled: true}`:                                                                                            "networkPolicy.consumers",
	} {
		if result := bed.Run(t, template(t, "default", values)); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit code %d and %q, want %q", values, result.Code, result.Stderr, want)
		}
	}
}

func TestConfigTakesEveryFlagThatNoOtherValueSets(t *testing.T) {
	t.Parallel()
	type schema struct {
		Properties struct {
			Config struct{ PropertyNames struct{ Enum []string } }
		}
	}
	accepted := decode[schema](t, read(t, chart+"/values.schema.json")).Properties.Config.PropertyNames.Enum
	notForConfig := regexp.MustCompile(`listen$|kubeconfig|context|^(tls|token|shutdown)-|^cluster-secret|^(config|state-dir|state-secret|ca-configmap|peer-metrics-url|issued-tokens|connect-others|write-pod-trust|help)$`)
	want := []string{"clusters", "views"}
	for _, flag := range regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?--([a-z0-9-]+)`).FindAllStringSubmatch(bed.Output(t, bed.Watchproxy(t, "serve", "--help-all")), -1) {
		if !notForConfig.MatchString(flag[1]) {
			want = append(want, flag[1])
		}
	}
	slices.Sort(accepted)
	if slices.Sort(want); !slices.Equal(accepted, want) {
		t.Errorf("values.schema.json lets config have\n%q, and serve has\n%q", accepted, want)
	}
}

func TestThePodFitsItsConfig(t *testing.T) {
	t.Parallel()
	all := render(t, "default", string(read(t, everything)))
	config, pod := decode[bed.Map](t, []byte(all.config(t))), specOfPod(t, all)
	proxy, ports := pod.Containers[0], map[string]string{}
	for _, port := range proxy.Ports {
		ports[port.Name] = fmt.Sprint(":", port.ContainerPort)
	}
	for key, want := range map[string]string{
		"listen":                  ports["https"],
		"probe-listen":            ports[proxy.ReadinessProbe.HTTPGet.Port],
		"connect-listen":          ports["connect"],
		"admin-listen":            "127.0.0.1:7444",
		"shutdown-delay-duration": "10s",
		"shutdown-grace-period":   "100s",
	} {
		if config[key] != want {
			t.Errorf("%s is %v, want %s", key, config[key], want)
		}
	}
	if pod.TerminationGracePeriodSeconds <= 110 {
		t.Errorf("the pod is killed after %d s, while it may still drain", pod.TerminationGracePeriodSeconds)
	}
	if got := proxy.env("GOMEMLIMIT"); got != "" || proxy.Resources.Limits.Memory != "2.5Gi" {
		t.Errorf("the memory limit is %q and GOMEMLIMIT %q, want only a limit of 2.5Gi", proxy.Resources.Limits.Memory, got)
	}
	certificate := specOf[struct{ SecretName string }](t, all, "Certificate")
	if !slices.ContainsFunc(pod.Volumes, func(v volume) bool { return v.Secret != nil && v.Secret.SecretName == certificate.SecretName }) {
		t.Errorf("the pod doesn't mount cert-manager's Secret %s", certificate.SecretName)
	}
}

func TestTheConnectPortIsPublishedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	type service struct {
		Type  string
		Ports []struct{ Port int }
	}
	for values, want := range map[string]string{
		`{service: {type: LoadBalancer}}`:                                          "watchproxy {LoadBalancer [{443}]}",
		`{service: {type: LoadBalancer}, connect: {enabled: true}}`:                "watchproxy {ClusterIP [{443} {7446}]}, watchproxy-public {LoadBalancer [{443}]}",
		`{service: {type: NodePort}, clusterSecrets: {namespaces: [argocd]}}`:      "watchproxy {ClusterIP [{443} {7446}]}, watchproxy-public {NodePort [{443}]}",
		`{service: {type: LoadBalancer}, connect: {enabled: true, publish: true}}`: "watchproxy {LoadBalancer [{443} {7446}]}",
	} {
		var got []string
		for _, m := range render(t, "default", values).service() {
			got = append(got, fmt.Sprint(m.Metadata.Name, " ", decode[struct{ Spec service }](t, m.raw).Spec))
		}
		if slices.Sort(got); strings.Join(got, ", ") != want {
			t.Errorf("%s gives %q, want %s", values, got, want)
		}
	}
}

func TestAPolicyWithNoScrapersOpensOnlyTheAPIToOthers(t *testing.T) {
	t.Parallel()
	all := render(t, "default", `networkPolicy: {enabled: true, consumers: [{podSelector: {}}]}`)
	const own = `{"from":[{"podSelector":{"matchLabels":{"app.kubernetes.io/instance":"watchproxy","app.kubernetes.io/name":%q}}}],"ports":[{"port":%q}]}`
	want := fmt.Sprintf(`[{"from":[{"podSelector":{}}],"ports":[{"port":"https"}]},`+own+","+own+"]", "watchproxy-test", "https", "watchproxy", "probes")
	if got := specOf[struct{ Ingress json.RawMessage }](t, all, "NetworkPolicy").Ingress; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
