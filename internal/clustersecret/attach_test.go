package clustersecret

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/cabundle"
)

func newCA(name string) []byte {
	_, key, _ := ed25519.GenerateKey(nil)
	ca, _ := cert.NewSelfSignedCACert(cert.Config{CommonName: name}, key)
	text, _ := cert.EncodeCertificates(ca)
	return text
}

var (
	proxyCA, clusterCA = newCA("proxy"), newCA("kubernetes")
	sidecar            = Proxy{CA: proxyCA}
	following          = Proxy{CA: proxyCA, URL: "http://proxy.test:7446"}
	named              = Proxy{CA: proxyCA, URL: "http://proxy.test:7446", ServerName: "proxy.test"}
	base64Of           = base64.StdEncoding.EncodeToString
)

func argoSecret(config string) *Secret {
	s := &Secret{Data: map[string][]byte{"server": []byte("https://a.test"), "config": []byte(config)}}
	s.Namespace, s.Name = "argocd", "prod"
	return s
}

func attached(t *testing.T, s *Secret, proxy Proxy) *Secret {
	t.Helper()
	edit, err := ArgoCD.Attach(s, proxy)
	if err != nil {
		t.Fatal(err)
	}
	return argoSecret(string(edit.Value))
}

var movableConfigs = []string{
	`{}`,
	`{"bearerToken":"secret"}`,
	`{"bearerToken":"secret","tlsClientConfig":null}`,
	`{"tlsClientConfig":{},"proxyUrl":null}`,
	`{"tlsClientConfig":{"caData":null},"proxyUrl":"http://me:secret@jump.test"}`,
	`{"tlsClientConfig":{"caData":"` + base64Of(clusterCA) + `"}}`,
	`{"tlsClientConfig": { }, "unknown": [1, {"caData": "<&>"}]}`,
	`{"TLSClientConfig":{"CADATA":"YQ==","insecure":true},"proxyURL":"socks5://jump.test:1080"}`,
	"{\n  \"tlsClientConfig\" : {\n    \"serverName\": \"a\\u002etest\",\n    \"keyData\": \"c2VjcmV0\"\n  }\n}\n",
}

func FuzzDetachUndoesAttach(f *testing.F) {
	for _, config := range movableConfigs {
		if _, err := ArgoCD.Attach(argoSecret(config), named); err != nil {
			f.Errorf("%s: %v", config, err)
		}
		f.Add(config)
	}
	f.Fuzz(func(t *testing.T, config string) {
		direct := argoSecret(config)
		want, _ := ArgoCD.Access(direct)
		ca := want.Cluster.CertificateAuthorityData
		isPlain := reflect.DeepEqual(want.Added, Added{}) && (len(ca) == 0 || strings.Contains(config, `"`+base64Of(ca)+`"`))
		if _, err := ArgoCD.Attach(direct, named); err != nil || !isPlain {
			return
		}
		for _, proxy := range []Proxy{sidecar, following, named} {
			once := attached(t, direct, proxy)
			got, err := ArgoCD.Access(once)
			if err != nil || got.Added.ProxyURL != proxy.URL || got.Added.ServerName != proxy.ServerName ||
				!reflect.DeepEqual(got.Cluster, want.Cluster) || !reflect.DeepEqual(got.User, want.User) {
				t.Errorf("attached, it is %s (%v)", once.Data["config"], err)
			}
			if twice := attached(t, once, proxy); !reflect.DeepEqual(twice, once) {
				t.Errorf("a second attach made %s of %s", twice.Data["config"], once.Data["config"])
			}
			moved := attached(t, once, Proxy{CA: clusterCA, URL: "http://other.test", ServerName: "other.test"})
			for _, s := range []*Secret{once, moved} {
				if restored, err := ArgoCD.Detach(s); err != nil || string(restored.Value) != config {
					t.Errorf("detached, it is %q (%v)", restored.Value, err)
				}
			}
		}
	})
}

// Users' clusters hold Secrets in these forms.
func TestAnAttachedSecretKeepsItsForm(t *testing.T) {
	const config = `{%s"bearerToken":"secret","tlsClientConfig":{%s"caData":"%s"}}`
	direct := argoSecret(fmt.Sprintf(config, "", "", base64Of(clusterCA)))
	both := base64Of([]byte(string(clusterCA) + "\n# Added by watchproxy\n" + string(proxyCA)))
	const proxyURL = `"proxyUrl":"http://watchproxy.argocd.prod@proxy.test:7446`
	for want, proxy := range map[string]Proxy{
		fmt.Sprintf(config, "", "", both):                                                      sidecar,
		fmt.Sprintf(config, proxyURL+`",`, "", both):                                           following,
		fmt.Sprintf(config, proxyURL+`?name=proxy.test",`, `"serverName":"proxy.test",`, both): named,
	} {
		if got := string(attached(t, direct, proxy).Data["config"]); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	for _, config := range []string{`{"tlsClientConfig":{"insecure":true}}`, `{"bearerToken":"the system's CAs"}`} {
		if got := string(attached(t, argoSecret(config), sidecar).Data["config"]); got != config {
			t.Errorf("%s became %s", config, got)
		}
	}
}

// rewrite has the keys in another order, as when Argo CD writes them.
func rewrite(t *testing.T, s *Secret, token string, ca []byte) {
	t.Helper()
	var config, tls map[string]json.RawMessage
	if json.Unmarshal(s.Data["config"], &config) != nil || json.Unmarshal(config["tlsClientConfig"], &tls) != nil {
		t.Fatalf("can't read %s", s.Data["config"])
	}
	if ca != nil {
		tls["caData"] = encode(ca)
	}
	config["bearerToken"] = encode(token)
	config["tlsClientConfig"], _ = json.Marshal(tls)
	s.Data["config"], _ = json.Marshal(config)
}

func TestDetachKeepsWhatWasEditedSince(t *testing.T) {
	const config = `{"bearerToken":"%s","tlsClientConfig":{"caData":"%s"}}`
	version1 := func() *Secret {
		s := argoSecret(`{"proxyUrl":"http://proxy.test","tlsClientConfig":{"serverName":"proxy.test","insecure":false,` +
			`"caData":"` + base64Of(proxyCA) + `"}}`)
		s.Annotations = map[string]string{
			Annotation: `{"proxyUrl":"http://proxy.test","serverName":"proxy.test","old":{"caData":"` + base64Of(clusterCA) + `"}}`,
		}
		return s
	}
	direct, next := argoSecret(fmt.Sprintf(config, "old", base64Of(clusterCA))), newCA("kubernetes")
	for _, s := range []*Secret{attached(t, direct, sidecar), attached(t, direct, following), attached(t, direct, named), version1()} {
		rewrite(t, s, "new", nil)
		if got, _ := ArgoCD.Detach(s); string(got.Value) != fmt.Sprintf(config, "new", base64Of(clusterCA)) {
			t.Errorf("with a new token: %s", got.Value)
		}
		rewrite(t, s, "new", next)
		if got, _ := ArgoCD.Detach(s); string(got.Value) != fmt.Sprintf(config, "new", base64Of(next)) {
			t.Errorf("with a new CA: %s", got.Value)
		}
	}
	putBack := version1()
	putBack.Data["config"] = fmt.Appendf(nil, config, "new", "Yg==")
	if got, _ := ArgoCD.Detach(putBack); !bytes.Equal(got.Value, putBack.Data["config"]) {
		t.Errorf("put back by its owner: %s", got.Value)
	}
}

func TestAttachRefusesWhatItCouldNotUndoAndDisclosesNothing(t *testing.T) {
	for config, want := range map[string]string{
		``:                                      "not a JSON object",
		`["secret"]`:                            "not a JSON object",
		`{"bearerToken":secret}`:                "not a JSON object",
		`{"bearerToken":["secret"]}`:            "bearerToken in its",
		`{"proxyUrl":"","PROXYURL":""}`:         "proxyUrl twice",
		`{"proxyUrl":"http://proxy.test:7446"}`: "names this proxy already",
		`{"proxyUrl":"http://watchproxy.a.b@proxy.test?proxyUrl=secret"}`: "damaged",
	} {
		_, err := ArgoCD.Attach(argoSecret(config), named)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
	damaged := argoSecret(`{}`)
	damaged.Annotations = map[string]string{Annotation: `{"old":`}
	if _, err := ArgoCD.Detach(damaged); err == nil {
		t.Error("a damaged annotation passed")
	}
}

func TestAKubeconfigChangesOnlyInItsCA(t *testing.T) {
	const kubeconfig = `# kept by its owner
current-context: x
clusters:
- {name: other, cluster: {server: "https://b.test", certificate-authority-data: %s}}
- name: c
  cluster:
    server: https://a.test
    certificate-authority-data: %s
users: [{name: u, user: {token: secret}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
`
	other, own := base64Of(newCA("other")), base64Of(clusterCA)
	folded := "\"" + own[:64] + "\\\n      " + own[64:] + "\""
	for _, key := range []string{"value", "value.yaml", "config"} {
		for written, isExact := range map[string]bool{own: true, folded: false} {
			text := fmt.Appendf(nil, kubeconfig, other, written)
			s := &Secret{Data: map[string][]byte{key: text, "a": []byte("clusters")}}
			edit, err := FormatOf(s).Attach(s, sidecar)
			want := fmt.Sprintf(kubeconfig, other, base64Of(cabundle.Add(clusterCA, proxyCA)))
			if err != nil || edit.Key != key || isExact && string(edit.Value) != want {
				t.Fatalf("%s: got %s (%v)", edit.Key, edit.Value, err)
			}
			s.Data[key] = edit.Value
			access, err := Kubeconfig.Access(s)
			if err != nil || !bytes.Equal(access.Cluster.CertificateAuthorityData, clusterCA) || len(access.Added.CAs) != 1 {
				t.Errorf("attached, it is %s (%v)", edit.Value, err)
			}
			if restored, err := Kubeconfig.Detach(s); err != nil || isExact && !bytes.Equal(restored.Value, text) {
				t.Errorf("detached, it is %s (%v)", restored.Value, err)
			}
		}
	}
}
