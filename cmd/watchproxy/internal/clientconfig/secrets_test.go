package clientconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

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
