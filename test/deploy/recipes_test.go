package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// recipe returns the code blocks of one language under a heading of the manual.
func recipe(t *testing.T, page, title, language string) (blocks []string) {
	t.Helper()
	_, section, _ := strings.Cut(string(read(t, root+"/docs/"+page)), "# "+title+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s under %q", page, language, title)
	}
	return blocks
}

// There is no kubelet to forward a port, so the proxy's own port stands for the forwarded one.
func TestTheManualsFirstRequestIsServed(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	pod, namespace := installPod(t, "", nil)
	proxy := pod.run(pod.Containers[0], cluster.Endpoint, nil)

	_, port, _ := strings.Cut(proxy.Address(), ":")
	script := strings.NewReplacer("-n watchproxy", "-n "+namespace, ":7443", ":"+port).
		Replace(recipe(t, "deployment.md", "A first request", "sh")[1])
	shell := exec.Command("sh", "-ec", script)
	shell.Dir = t.TempDir()
	shell.Env = []string{
		"HOME=" + shell.Dir,
		"PATH=" + filepath.Dir(bed.Tool(t, assets.Kubectl)) + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + bed.Kubeconfig(t, bed.KubeContext{Name: "admin", Endpoint: cluster.Endpoint, User: bed.Admin}),
	}
	bed.Contains(t, bed.Output(t, shell), "kube-system", namespace)
	if proxy.Metrics().Sum("watchproxy_requests_total") == 0 {
		t.Error("the request did not go through the proxy")
	}
}

func TestTheManualsLoadBalancerIsTrustedByItsNameAndAdmitsItsPage(t *testing.T) {
	t.Parallel()
	pod, namespace := installPod(t, recipe(t, "deployment.md", "From outside the cluster", "yaml")[0], nil)
	proxy := pod.run(pod.Containers[0], bed.Shared(t).Endpoint, nil)

	const origin = "https://dashboard.example.com"
	outside := bed.Endpoint{URL: proxy.URL, CA: []byte(published(t, namespace)["ca.crt"]), ServerName: "proxy.example.com"}
	answer := bed.NewClient(t, outside, bed.Admin).With("Origin", origin).Get("/api/v1/namespaces")
	if got := answer.Header.Get("Access-Control-Allow-Origin"); got != origin {
		t.Errorf("the answer admits %q", got)
	}
}

func TestTheManualsIngressLeadsToTheAPIAloneOverTLS(t *testing.T) {
	t.Parallel()
	all := render(t, "default", recipe(t, "deployment.md", "From outside the cluster", "yaml")[1]+"connect: {enabled: true}")
	bed.Contains(t, string(all.ofKind("Ingress")[0].raw),
		`"paths":[{"backend":{"service":{"name":"watchproxy","port":{"name":"https"}}},"path":"/","pathType":"Prefix"}]`,
		`"tls":[{"hosts":["proxy.example.com"],"secretName":"proxy-example-com"}]`)
}

func TestTheManualsSidecarGivesItsOperatorAView(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	bed.Check(t, os.CopyFS(dir, os.DirFS(root+"/deploy/sidecar")))
	blocks := recipe(t, "sidecar.md", "Give the operator a view", "yaml")
	write(t, dir+"/view/config.yaml", []byte(blocks[0]))
	write(t, dir+"/kustomization.yaml", []byte(blocks[1]))
	all := parse(t, bed.Output(t, exec.Command(bed.Tool(t, assets.Kustomize), "build", dir)))

	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := restricted(admin, bed.UniqueName("view"))
	install(t, admin, namespace, all)
	pod := newPod(t, namespace, all)
	pod.mount(all, nil)
	admin.Grant(pod.account, namespace, bed.Read("secrets"))
	for name, manager := range map[string]string{"own": "operator", "other": "helm"} {
		admin.Create(bed.Secrets(namespace), bed.Map{"metadata": bed.Map{"name": name, "labels": bed.Map{"app.kubernetes.io/managed-by": manager}}})
	}
	pod.run(pod.InitContainers[0], cluster.Endpoint, nil, "--write-kubeconfig-token-file="+pod.tokenFile())

	operator := pod.Containers[0]
	config, err := clientcmd.BuildConfigFromFlags("", pod.localize(operator, operator.env("KUBECONFIG")))
	bed.Check(t, err)
	client := bed.NewClient(t, bed.Endpoint{URL: config.Host, CA: config.CAData}, pod.account)
	if got := client.List(bed.Secrets(namespace)).Names(); !slices.Equal(got, []string{"own"}) {
		t.Errorf("the operator lists %q", got)
	}
}
