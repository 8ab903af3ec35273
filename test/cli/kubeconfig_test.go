package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

func TestThePrintedCommandWorksWithAClientCertificate(t *testing.T) {
	f := newFixture(t)
	state := filepath.Join(t.TempDir(), "it's my state")
	owner := f.NewCertificateUser("kind", "system:masters")
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		// The current context is the one to try, though another sorts before it.
		Kubeconfig: bed.Kubeconfig(t, f.context("kind", owner), unreachable(t, "edge")), Args: []string{"--all-contexts"}, StateDir: state,
	})

	shell := exec.Command("/bin/sh", "-c", proxy.WaitLog("kubectl --kubeconfig"))
	shell.Env = []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(bed.Tool(t, assets.Kubectl))}
	bed.Contains(t, bed.Output(t, shell), f.namespace)

	_, port, _ := strings.Cut(proxy.Address(), ":")
	path := filepath.Join(state, "kubeconfig-"+port)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the kubeconfig is not private: %v, %v", info, err)
	}
	proxy.Stop()
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("the kubeconfig outlived the proxy: %v", err)
	}
}

func TestTheREADMEsFirstRunSharesOneStream(t *testing.T) {
	f := newFixture(t)
	_, rest, _ := strings.Cut(string(read(t, "../../README.md")), "$ watchproxy serve")
	flags, _, _ := strings.Cut(rest, "\n")
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: bed.Kubeconfig(t, f.context("dev", bed.Admin)), Args: strings.Fields(flags)})
	proxy.WaitLog("kubectl --kubeconfig")
	_, port, _ := strings.Cut(proxy.Address(), ":")
	kubectl := bed.KubectlWith(t, filepath.Join(proxy.Options.StateDir, "kubeconfig-"+port))
	for range 2 {
		bed.Start(t, kubectl.Command("get", "namespaces", "--watch"))
	}
	want := regexp.MustCompile(`SHARED\ndev namespaces v1 <all> table live \d+ \S+ 2 \S+ ago 0 true\n$`)
	bed.Eventually(t, func() error {
		if out := printStatus(t, proxy, "streams"); !want.MatchString(out) {
			return fmt.Errorf("no stream with two watches in %q", out)
		}
		return nil
	})
}

func TestKubeconfigKeepsTheConsumersTokenOrIssuesOne(t *testing.T) {
	f := newFixture(t)
	const name = "arn:aws:eks:eu-west-1:123456789012:cluster/prod"
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context(name, bed.Admin), f.context("other", bed.Admin)), Args: []string{"--all-contexts"},
	})
	generate := func(args ...string) (bed.Kubectl, bed.Result) {
		result := bed.Run(t, proxy.Command("kubeconfig", append(args, "--server", proxy.URL, "-n", f.namespace)...))
		return bed.KubectlWith(t, bed.WriteFile(t, "kubeconfig", []byte(result.Stdout))), result
	}

	user := f.reader()
	kubectl, result := generate("--kubeconfig", bed.Kubeconfig(t, f.context(name, user)))
	bed.Contains(t, result.Stdout, user.Token)
	bed.Contains(t, kubectl.Output("get", "configmaps"), "first")
	bed.Contains(t, kubectl.Run("get", "secrets").Stderr, "Forbidden", user.Name)

	f.direct.GrantGroup(f.namespace, f.namespace, bed.Read("configmaps"))
	kubectl, result = generate("--as=alice", "--as-group", f.namespace)
	bed.Contains(t, result.Stderr, "Issued token ", `as "alice"`)
	lacks(t, result.Stdout+result.Stderr, bed.Admin.Token)
	lacks(t, result.Stderr, "wpx_")
	bed.Contains(t, kubectl.Output("get", "configmaps"), "first")
	bed.Contains(t, kubectl.Run("get", "secrets").Stderr, "Forbidden", "alice")

	_, result = generate("--all-contexts", "--kubeconfig", bed.Kubeconfig(t, f.context("other", user), f.context(name, user)))
	bed.Contains(t, result.Stdout, "current-context: other")

	waitCode(t, bed.NewClient(t, proxy.Cluster("other"), proxy.Issue("--as-proxy")), f.path, http.StatusUnauthorized)
}

func TestKubeconfigPrintsNoCredentialThatWasNotAskedFor(t *testing.T) {
	t.Parallel()
	withToken := func(name, token string) bed.KubeContext {
		context := unreachable(t, name)
		context.User = bed.User{Token: token}
		return context
	}
	dir := t.TempDir()
	for _, name := range []string{"prod", "edge"} {
		bed.Check(t, os.WriteFile(filepath.Join(dir, name+".yaml"), bed.KubeconfigBytes(t, withToken(name, "proxy-"+name)), 0o600))
	}
	config := bed.WriteFile(t, "config.yaml", fmt.Appendf(nil, "kubeconfig-dir: %q\nstate-dir: state", dir))

	result := bed.Run(t, bed.Watchproxy(t, "kubeconfig", "--config", config, "--context=prod"))
	bed.Contains(t, result.Stdout, "proxy-prod")
	lacks(t, result.Stdout, "proxy-edge")
	bed.Contains(t, result.Stderr, "had no CA")

	result = bed.Run(t, bed.Watchproxy(t, "kubeconfig", "--config", config, "--kubeconfig", bed.Kubeconfig(t, withToken("prod", "consumer"))))
	bed.Contains(t, result.Stdout, "token: consumer")
	lacks(t, result.Stdout+result.Stderr, "proxy-prod", "proxy-edge", "had no CA")
}

func TestTheSecretsAreAcceptedAndLeadThroughTheProxy(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	user := f.reader()
	own := bed.Kubeconfig(t, f.context("test", user))
	stored := func(format string) (secret struct {
		Metadata bed.Meta
		Data     map[string][]byte
	}) {
		namespace := f.direct.NewNamespace()
		manifest := bed.Output(t, proxy.Command("kubeconfig", "--kubeconfig", own, "--server", proxy.URL, "--format", format, "-n", namespace))
		path := bed.Collection("v1", "secrets", namespace) + "/watchproxy-test"
		f.direct.Apply(path, manifest).Decode(t, &secret)
		return secret
	}

	argo := stored("argocd")
	var config struct {
		BearerToken     string
		TLSClientConfig struct{ CAData []byte }
	}
	bed.Check(t, json.Unmarshal(argo.Data["config"], &config))
	if argo.Metadata.Labels["argocd.argoproj.io/secret-type"] != "cluster" || string(argo.Data["name"]) != "test" || config.BearerToken != user.Token {
		t.Errorf("got %+v with config %s", argo.Metadata, argo.Data["config"])
	}
	f.watch(bed.NewClient(t, bed.Endpoint{URL: string(argo.Data["server"]), CA: config.TLSClientConfig.CAData}, bed.User{Token: config.BearerToken}))

	flux, err := clientcmd.RESTConfigFromKubeConfig(stored("flux").Data["value"])
	bed.Check(t, err)
	if !strings.HasPrefix(flux.Host, proxy.Cluster("test").URL+"/id/") || flux.BearerToken != user.Token {
		t.Errorf("Flux's kubeconfig leads to %s, or has another token", flux.Host)
	}
	f.watch(bed.NewClient(t, bed.Endpoint{URL: flux.Host, CA: flux.CAData}, bed.User{Token: flux.BearerToken}))
}

func TestTheWrittenKubeconfigFollowsThePodsToken(t *testing.T) {
	f := newFixture(t)
	before, after := f.direct.NewServiceAccount(f.namespace, "before"), f.direct.NewServiceAccount(f.namespace, "after")
	f.direct.Grant(after, f.namespace, bed.Read("configmaps"))
	tokenFile := bed.WriteFile(t, "token", []byte(before.Token))
	replace(t, filepath.Join(filepath.Dir(tokenFile), "namespace"), []byte(f.namespace))
	path := filepath.Join(t.TempDir(), "kubeconfig")
	proxy := bed.StartProxy(t, f.Endpoint, "--issued-tokens=false", "--write-kubeconfig", path, "--write-kubeconfig-token-file", tokenFile)

	kubectl := bed.KubectlWith(t, path)
	bed.Contains(t, kubectl.Run("get", "configmaps").Stderr, "Forbidden", before.Name)
	replace(t, tokenFile, []byte(after.Token))
	bed.Contains(t, kubectl.Output("get", "configmaps"), "first")

	f.watch(bed.NewClient(t, bed.Endpoint{URL: proxy.URL, CA: read(t, path+".ca.crt")}, after))
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o644 {
		t.Errorf("another user can't read the kubeconfig: %v, %v", info, err)
	}
	lacks(t, string(read(t, path)), before.Token, after.Token, bed.Reader.Token)
	lacks(t, proxy.Log(), "kubectl --kubeconfig")
}
