package clientconfig

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	api "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/fleet"
)

// fieldCase sets one field of a kubeconfig, and says what each format then prints: in its output, in a note, or in
// its refusal. A text that begins with "!" must be in none of those.
type fieldCase struct {
	set                      func(*fleet.Entry)
	kubeconfig, argoCD, flux string
}

func inAll(set func(*fleet.Entry), want string) fieldCase { return fieldCase{set, want, want, want} }

func extension(name string) map[string]runtime.Object {
	return map[string]runtime.Object{name: &runtime.Unknown{Raw: []byte(`{"audience":"MARK"}`)}}
}

func withExec(edit func(*api.ExecConfig)) func(*fleet.Entry) {
	return func(e *fleet.Entry) {
		e.User = api.AuthInfo{Exec: &api.ExecConfig{Command: "plugin"}}
		edit(e.User.Exec)
	}
}

// fieldCases has the cases of each field that a kubeconfig can have. Each entry starts with the token INLINE.
func fieldCases(tokenFile string) map[string][]fieldCase {
	type entry = fleet.Entry
	const noPlugin, noCertificate = "it runs an exec plugin", "it has a client certificate"
	exec := func(edit func(*api.ExecConfig), kubeconfig, argoCD string) []fieldCase {
		return []fieldCase{{withExec(edit), kubeconfig, argoCD, noPlugin}}
	}
	impersonating := func(set func(*entry), field string) []fieldCase {
		return []fieldCase{{set, field + ":", "it impersonates (" + field, "it impersonates (" + field}}
	}
	provider := &api.AuthProviderConfig{Name: "oidc", Config: map[string]string{"id-token": "MARK"}}
	return map[string][]fieldCase{
		// These six describe the way to the cluster, which the proxy now goes in the consumer's place.
		"Cluster.Server":                   {inAll(func(e *entry) { e.Cluster.Server = "MARK" }, "!MARK")},
		"Cluster.TLSServerName":            {inAll(func(e *entry) { e.Cluster.TLSServerName = "MARK" }, "!MARK")},
		"Cluster.ProxyURL":                 {inAll(func(e *entry) { e.Cluster.ProxyURL = "MARK" }, "!MARK")},
		"Cluster.CertificateAuthority":     {inAll(func(e *entry) { e.Cluster.CertificateAuthority = "MARK" }, "!MARK")},
		"Cluster.CertificateAuthorityData": {inAll(func(e *entry) { e.Cluster.CertificateAuthorityData = []byte("MARK") }, "!TUFSSw")},
		"Cluster.InsecureSkipTLSVerify":    {inAll(func(e *entry) { e.Cluster.InsecureSkipTLSVerify = true }, "!true")},

		"Cluster.DisableCompression": {{
			func(e *entry) { e.Cluster.DisableCompression = true },
			"disable-compression: true", `"disableCompression": true`, "disable-compression: true",
		}},
		"Cluster.Extensions": {
			{func(e *entry) { e.Cluster.Extensions = extension("own") }, "MARK", `cluster's extension "own"`, "MARK"},
			{func(e *entry) {
				withExec(func(x *api.ExecConfig) { x.ProvideClusterInfo = true })(e)
				e.Cluster.Extensions = extension(execExtension)
			}, "audience: MARK", `"audience": "MARK"`, noPlugin},
		},

		"Context.Cluster":  {inAll(func(e *entry) { e.Context.Cluster = "MARK" }, "/k8s/clusters/prod")},
		"Context.AuthInfo": {inAll(func(e *entry) { e.Context.AuthInfo = "MARK" }, "INLINE")},
		"Context.Namespace": {
			{func(e *entry) { e.Namespace = "mark" }, "namespace: mark", `default namespace "mark"`, "namespace: mark"},
		},
		"Context.Extensions": {
			{func(e *entry) { e.Context.Extensions = extension("own") }, "MARK", `context's extension "own"`, "MARK"},
		},

		"AuthInfo.ClientCertificate":     {inAll(func(e *entry) { e.User.ClientCertificate = "file" }, noCertificate)},
		"AuthInfo.ClientCertificateData": {inAll(func(e *entry) { e.User.ClientCertificateData = []byte("x") }, noCertificate)},
		// With no certificate, kubectl ignores a key.
		"AuthInfo.ClientKey":     {inAll(func(e *entry) { e.User.ClientKey = "MARK" }, "!MARK")},
		"AuthInfo.ClientKeyData": {inAll(func(e *entry) { e.User.ClientKeyData = []byte("MARK") }, "!TUFSSw")},
		"AuthInfo.Token":         {{func(*entry) {}, "token: INLINE", `"bearerToken": "INLINE"`, "token: INLINE"}},
		"AuthInfo.TokenFile": {
			{func(e *entry) { e.User.TokenFile = tokenFile }, tokenFile, `"bearerToken": "FILED"`, "token: FILED"},
			inAll(func(e *entry) { e.User.TokenFile = tokenFile + "-gone" }, "INLINE"),
			{func(e *entry) { e.User = api.AuthInfo{TokenFile: "/gone"} }, "tokenFile: /gone", "no such file", "no such file"},
		},
		"AuthInfo.Impersonate":       impersonating(func(e *entry) { e.User.Impersonate = "alice" }, "as"),
		"AuthInfo.ImpersonateUID":    impersonating(func(e *entry) { e.User.ImpersonateUID = "1" }, "as-uid"),
		"AuthInfo.ImpersonateGroups": impersonating(func(e *entry) { e.User.ImpersonateGroups = []string{"g"} }, "as-groups"),
		"AuthInfo.ImpersonateUserExtra": impersonating(func(e *entry) {
			e.User.ImpersonateUserExtra = map[string][]string{"scope": {"read"}}
		}, "as-user-extra"),
		"AuthInfo.Username": {inAll(func(e *entry) { e.User = api.AuthInfo{Username: "MARK"} }, "MARK")},
		"AuthInfo.Password": {inAll(func(e *entry) { e.User = api.AuthInfo{Username: "me", Password: "MARK"} }, "MARK")},
		"AuthInfo.AuthProvider": {
			{func(e *entry) { e.User = api.AuthInfo{AuthProvider: provider} }, "MARK", "auth-provider", "auth-provider"},
			{func(e *entry) { e.User.AuthProvider = provider }, "MARK", "INLINE", "INLINE"},
		},
		// kubectl prefers a token to a plugin, and Argo CD a plugin to a token.
		"AuthInfo.Exec": {{func(e *entry) { e.User.Exec = &api.ExecConfig{Command: "MARK"} }, "MARK", "!MARK", "INLINE"}},
		"AuthInfo.Extensions": {
			{func(e *entry) { e.User.Extensions = extension("own") }, "MARK", `user's extension "own"`, "MARK"},
		},

		"ExecConfig.Command":     exec(func(x *api.ExecConfig) { x.Command = "MARK" }, "MARK", `"command": "MARK"`),
		"ExecConfig.Args":        exec(func(x *api.ExecConfig) { x.Args = []string{"MARK"} }, "MARK", "MARK"),
		"ExecConfig.APIVersion":  exec(func(x *api.ExecConfig) { x.APIVersion = "MARK" }, "MARK", `"apiVersion": "MARK"`),
		"ExecConfig.InstallHint": exec(func(x *api.ExecConfig) { x.InstallHint = "MARK" }, "MARK", `"installHint": "MARK"`),
		"ExecConfig.Env": exec(func(x *api.ExecConfig) { x.Env = []api.ExecEnvVar{{Name: "A", Value: "MARK"}} },
			"MARK", `"A": "MARK"`),
		"ExecConfig.ProvideClusterInfo": exec(func(x *api.ExecConfig) { x.ProvideClusterInfo = true },
			"provideClusterInfo: true", `"provideClusterInfo": true`),
		"ExecConfig.InteractiveMode": {{
			withExec(func(x *api.ExecConfig) { x.InteractiveMode = api.AlwaysExecInteractiveMode }),
			"interactiveMode: Always", "has interactiveMode Always", "has interactiveMode Always",
		}},
	}
}

func TestEveryFieldOfAKubeconfigSurvivesOrIsNamedInEveryFormat(t *testing.T) {
	dir := t.TempDir()
	tokenFile := filepath.Join(dir, "token")
	if err := os.WriteFile(tokenFile, []byte("FILED\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	cases := fieldCases(tokenFile)
	options := &config.Options{Listen: "127.0.0.1:7443", StateDir: dir}
	for _, value := range []any{api.Cluster{}, api.Context{}, api.AuthInfo{}, api.ExecConfig{}} {
		kind := reflect.TypeOf(value)
		for field := range kind.Fields() {
			name := kind.Name() + "." + field.Name
			if len(cases[name]) == 0 && field.Tag.Get("json") != "-" {
				t.Errorf("a kubeconfig has the field %s: keep it or refuse it, and add a case", name)
			}
			for _, c := range cases[name] {
				wants := map[string]string{FormatKubeconfig: c.kubeconfig, FormatArgoCD: c.argoCD, FormatFlux: c.flux}
				for format, want := range wants {
					entry := fleet.Entry{Name: "prod", Config: &rest.Config{Host: "https://prod.test"}, User: api.AuthInfo{Token: "INLINE"}}
					c.set(&entry)
					got := printed(format, options, entry)
					text, unwanted := strings.CutPrefix(want, "!")
					if strings.Contains(got, text) == unwanted {
						t.Errorf("%s as %s: want %q in\n%s", name, format, want, got)
					}
				}
			}
		}
	}
}

func printed(format string, options *config.Options, entry fleet.Entry) string {
	options.TLSCertFile = "given" // so that no random CA is in the output
	rendered, err := Request{Format: format}.Render(context.Background(), options, []fleet.Entry{entry})
	if err != nil {
		return err.Error()
	}
	if len(rendered.Skipped) > 0 {
		return rendered.Skipped[0].Err.Error()
	}
	return string(rendered.Content) + strings.Join(rendered.Notes, "\n")
}
