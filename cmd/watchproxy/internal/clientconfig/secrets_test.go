package clientconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/tls"
)

func TestSecretNamesAreValidAndDistinct(t *testing.T) {
	seen := map[string]string{}
	long := strings.Repeat("x", 300)
	for _, cluster := range []string{"a/b", "a-b", "A-B", "me@c", "arn:aws:eks:eu-west-1:123456789012:cluster/prod", "集群", "-", "a" + long, "b" + long} {
		name := secretName(cluster)
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 || seen[name] != "" {
			t.Errorf("%q is named %q: %v; also taken by %q", cluster, name, problems, seen[name])
		}
		seen[name] = cluster
	}
}

func TestSecretsHoldTheCredentialOrSayWhyNot(t *testing.T) {
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("from-file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	plugin := clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{Command: "aws", Env: []clientcmdapi.ExecEnvVar{{Name: "AWS_PROFILE", Value: "prod"}}}}
	impersonating := clientcmdapi.AuthInfo{Token: "t", Impersonate: "viewer"}
	for _, c := range []struct {
		format func(string, ...Target) ([]byte, error)
		user   clientcmdapi.AuthInfo
		want   string
	}{
		{argoCD, clientcmdapi.AuthInfo{TokenFile: tokenFile}, `"bearerToken": "from-file"`},
		{argoCD, plugin, `"AWS_PROFILE": "prod"`},
		{argoCD, impersonating, `can't be kept: it impersonates "viewer"`},
		{flux, clientcmdapi.AuthInfo{TokenFile: tokenFile}, "token: from-file"},
		{flux, clientcmdapi.AuthInfo{TokenFile: tokenFile + "-gone"}, "no such file"},
		{flux, plugin, "can't be kept: it runs an exec plugin"},
		{flux, impersonating, "as: viewer"},
	} {
		content, err := c.format("", Target{Name: "prod", User: c.user})
		if err != nil {
			content = []byte(err.Error())
		}
		if !strings.Contains(string(content), c.want) || strings.Contains(string(content), "tokenFile") {
			t.Errorf("want %q and no tokenFile in\n%s", c.want, content)
		}
	}
}

func TestAKeyBesideTheCADoesNotReachConsumers(t *testing.T) {
	keyAndCertificate, err := tls.GenerateAuthority()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, keyAndCertificate, 0o600); err != nil {
		t.Fatal(err)
	}
	if ca, err := ReadCA(path); err != nil || !strings.HasPrefix(string(ca), "-----BEGIN CERTIFICATE") || strings.Contains(string(ca), "KEY-----") {
		t.Errorf("got %s, %v", ca, err)
	}
}
