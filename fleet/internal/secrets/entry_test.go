package secrets

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

var testPolicy = Policy{Commands: []string{"argocd-k8s-auth aws", "login --config /etc/login"}, Env: []string{"REGION"}}

func argoEntry(name, server, config string, last Entry) Entry {
	s := &clustersecret.Secret{Data: map[string][]byte{
		"name": []byte(name), "server": []byte(server), "config": []byte(config),
	}}
	s.Namespace, s.Name = "argocd", "s"
	return newEntry(s, clustersecret.ArgoCD, testPolicy, last)
}

func clusterAPIEntry(cluster, user string) Entry {
	s := &clustersecret.Secret{Data: map[string][]byte{"value": fmt.Appendf(nil, `
clusters: [{name: c, cluster: {server: "https://a.test", %s}}]
users: [{name: u, user: {%s}}]
contexts: [{name: x, context: {cluster: c, user: u}}]`, cluster, user)}}
	s.Namespace, s.Name, s.Labels = "fleet", "a-kubeconfig", map[string]string{"cluster.x-k8s.io/cluster-name": "a"}
	return newEntry(s, clustersecret.Kubeconfig, testPolicy, Entry{})
}

func pluginEntry(fields string) Entry {
	const format = `{"bearerToken":"secret","execProviderConfig":{"apiVersion":"client.authentication.k8s.io/v1",%s}}`
	return argoEntry("a", "https://a.test", fmt.Sprintf(format, fields), Entry{})
}

func expectFault(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestACredentialThatRunsCodeOrNamesAFileIsLeftOut(t *testing.T) {
	const login = `"command":"login","args":["--config","/etc/login"`
	for _, c := range []struct {
		want  string
		entry Entry
	}{
		{"tokenFile names a file", clusterAPIEntry("", "tokenFile: token")},
		{"client-certificate names a file", clusterAPIEntry("", "client-certificate: crt, token: hunter2")},
		{"client-key names a file", clusterAPIEntry("", "client-key: key")},
		{"auth-provider", clusterAPIEntry("", "auth-provider: {name: oidc}")},
		{`does not allow the exec plugin "other"`, clusterAPIEntry("", "exec: {command: other}")},
		{`does not allow the exec plugin "./login"`, pluginEntry(`"command":"./login","args":["--config","/etc/login"]`)},
		{"does not allow the exec plugin", pluginEntry(`"command":"login --config /etc/login"`)},
		{"does not allow the exec plugin", pluginEntry(`"command":"argocd-k8s-auth","args":["gcp"]`)},
		{"argument of its exec plugin names a file", pluginEntry(login + `,"--key=/a"]`)},
		{"argument of its exec plugin names a file", pluginEntry(login + `,"a/../b"]`)},
		{"argument of its exec plugin names a file", pluginEntry(login + `,"file://a"]`)},
		{`variable "PATH"`, pluginEntry(login + `],"env":{"PATH":"hunter2"}`)},
		{`variable "REGION"`, pluginEntry(login + `],"env":{"REGION=hunter2":""}`)},
		{"REGION names a file", pluginEntry(login + `],"env":{"REGION":"~/a"}`)},
		{"Secret argocd/s", argoEntry("a", "https://a.test", `{"tlsClientConfig":{"certData":"YQ=="}}`, Entry{})},
	} {
		expectFault(t, c.entry.fault, c.want)
		config := c.entry.Config
		if config == nil || config.ExecProvider != nil || config.AuthProvider != nil || config.CertData != nil ||
			config.BearerToken+config.BearerTokenFile+config.CertFile+config.KeyFile != "" || c.entry.User.Exec != nil {
			t.Errorf("%s: want the cluster with no credential, got %v", c.want, config)
		}
	}
}

func TestAnAllowedPluginWinsOverATokenAsInArgoCD(t *testing.T) {
	const aws = `{"bearerToken":"t","execProviderConfig":{"command":"other"},
		"awsAuthConfig":{"clusterName":"a","roleARN":"arn:aws:iam::1:role/x"}}`
	for want, e := range map[string]Entry{
		"argocd-k8s-auth [aws --cluster-name a --role-arn arn:aws:iam::1:role/x] []": argoEntry("a", "https://a.test", aws, Entry{}),
		"login [--config /etc/login a] [{REGION eu}]": pluginEntry(
			`"command":"login","args":["--config","/etc/login","a"],"env":{"REGION":"eu"}`),
	} {
		if e.fault != nil || e.Config.BearerToken != "" {
			t.Fatalf("%s: %v, %v", want, e.fault, e.Config)
		}
		plugin := e.Config.ExecProvider
		if got := fmt.Sprintf("%s %v %v", plugin.Command, plugin.Args, plugin.Env); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnOperatorCanPinAPathThatAPluginIsGiven(t *testing.T) {
	policy := Policy{
		Commands: []string{"argocd-k8s-auth azure", "argocd-k8s-auth aws --cluster-name * --profile /mount/profile"},
		Env:      []string{"AZURE_FEDERATED_TOKEN_FILE=/var/run/token"},
	}
	azure := func(path string) string {
		return `{"execProviderConfig":{"apiVersion":"client.authentication.k8s.io/v1beta1","command":"argocd-k8s-auth",` +
			`"args":["azure"],"env":{"AZURE_FEDERATED_TOKEN_FILE":"` + path + `"}}}`
	}
	for config, allowed := range map[string]bool{
		azure("/var/run/token"): true,
		azure("/var/run/other"): false,
		azure("relative"):       false,
		`{"awsAuthConfig":{"clusterName":"a","profile":"/mount/profile"}}`:  true,
		`{"awsAuthConfig":{"clusterName":"a","profile":"/mount/other"}}`:    false,
		`{"awsAuthConfig":{"clusterName":"/a","profile":"/mount/profile"}}`: false,
	} {
		s := &clustersecret.Secret{Data: map[string][]byte{"server": []byte("https://a.test"), "config": []byte(config)}}
		if e := newEntry(s, clustersecret.ArgoCD, policy, Entry{}); (e.Config.ExecProvider != nil) != allowed {
			t.Errorf("%s: want allowed %t, got %v", config, allowed, e.fault)
		}
	}
}

func TestABadSecretIsNamedWithItsCause(t *testing.T) {
	for _, c := range []struct {
		want  string
		entry Entry
	}{
		{"certificate-authority names a file", clusterAPIEntry("certificate-authority: ca", "")},
		{"not a kubeconfig", clusterAPIEntry("", "token: [hunter2]")},
		{"not a JSON object", argoEntry("a", "https://a.test", `{"bearerToken":hunter2}`, Entry{})},
		{"its server is not a URL", argoEntry("a", "http://a.test", `{}`, Entry{})},
		{"its server is not a URL", argoEntry("a", "https://me:hunter2@a.test", `{}`, Entry{})},
		{"its proxy is not", argoEntry("a", "https://a.test", `{"proxyUrl":"ftp://me:hunter2@b.test"}`, Entry{})},
	} {
		expectFault(t, c.entry.Err, c.want)
		expectFault(t, c.entry.Err, c.entry.Origin)
	}
}

func TestAClusterWhoseNameFitsNoPathIsServedUnderItsSecrets(t *testing.T) {
	for _, name := range []string{"https://a.test", "a/../b", "a\nb", strings.Repeat("a", 254)} {
		e := argoEntry(name, "https://a.test", `{"bearerToken":"t"}`, Entry{})
		if e.Name != "argocd.s" || e.Err != nil || e.fault != nil || e.Config.BearerToken != "t" {
			t.Errorf("%q: got %q, %v, %v, %v", name, e.Name, e.Err, e.fault, e.Config)
		}
	}
}

func TestTheLastGoodStateStandsOnlyForTheSameServer(t *testing.T) {
	good := argoEntry("a", "https://a.test", `{"bearerToken":"t"}`, Entry{})
	broken := argoEntry("a", "https://a.test", `{`, good)
	expectFault(t, broken.fault, "last good state")
	if broken.Config != good.Config {
		t.Error("a broken edit took the cluster away")
	}
	if moved := argoEntry("a", "https://b.test", `{`, broken); moved.Config != nil {
		t.Error("the old server is still in use")
	}
	if mended := argoEntry("a", "https://a.test", `{}`, broken); mended.fault != nil {
		t.Errorf("the fault outlasted its cause: %v", mended.fault)
	}
}
