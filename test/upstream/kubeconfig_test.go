package upstream_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func inUTF16(text string) []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return encoded
}

func TestKubeconfigsAreReadAsKubectlReadsThem(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	dir := t.TempDir()
	var files []string
	forms := map[string]func(string) []byte{
		"bom":   func(text string) []byte { return []byte("\ufeff" + text) },
		"crlf":  func(text string) []byte { return []byte(strings.ReplaceAll(text, "\n", "\r\n")) },
		"utf16": inUTF16,
	}
	for name, encode := range forms {
		write(t, dir+"/"+name+"/certs/ca.crt", cluster.CA)
		files = append(files, write(t, dir+"/"+name+"/config", encode(fmt.Sprintf(`apiVersion: v1
kind: Config
clusters:
- name: %[1]s
  cluster:
    server: %[2]s
    certificate-authority: certs/ca.crt
contexts:
- name: %[1]s
  context: {cluster: %[1]s, user: shared}
`, name, cluster.URL))))
	}
	write(t, dir+"/users/token", []byte(bed.Reader.Token))
	files = append(files, dir+"/missing",
		write(t, dir+"/users/first", []byte("users: [{name: shared, user: {tokenFile: token}}]")),
		write(t, dir+"/users/second", []byte("users: [{name: shared, user: {token: "+bed.Admin.Token+"}}]")))
	env := "KUBECONFIG=" + strings.Join(files, ":")

	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Env: []string{env}, Args: []string{"--all-contexts"}})
	for name := range forms {
		kubectl := bed.KubectlWith(t, "").Command("--context="+name, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
		kubectl.Env = append(kubectl.Env, env)
		if got, want := whoAmI(t, asProxy(t, proxy, name)), bed.Output(t, kubectl); got != want {
			t.Errorf("%s: the proxy is %q, and kubectl %q", name, got, want)
		}
	}
}

func TestABadKubeconfigStopsTheStartWithOneLineAndNoToken(t *testing.T) {
	t.Parallel()
	user := "- name: a\n  user: {token: " + bed.Admin.Token + "}\n"
	good := bed.Kubeconfig(t, bed.KubeContext{Name: "a", Endpoint: bed.Endpoint{URL: "https://" + bed.FreeAddress(t)}, User: bed.Admin})
	for path, want := range map[string]string{
		t.TempDir() + "/missing":                                       "no such file",
		bed.WriteFile(t, "twice", []byte("users:\n"+user+user)):        `duplicate name "a"`,
		bed.WriteFile(t, "tab", []byte("users:\n"+user+"\tbroken: 1")): "line",
		good: `no context "typo"`,
	} {
		result := bed.Run(t, bed.Watchproxy(t, "serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--context=typo", "--kubeconfig="+path))
		if line := result.Stderr; result.Code == 0 || strings.Count(line, "\n") != 1 || !strings.Contains(line, path) || !strings.Contains(line, want) || strings.Contains(line, bed.Admin.Token) {
			t.Errorf("want one line with %s and %q: %+v", path, want, result)
		}
	}
}

// echoUpgrade stands in for a kubelet: it switches protocols, and returns one line.
func echoUpgrade(w http.ResponseWriter, r *http.Request) {
	conn, input, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	line, _ := input.ReadString('\n')
	fmt.Fprint(conn, line)
}

func TestServerPathProxyURLAndTLSNameHoldForEveryKindOfRequest(t *testing.T) {
	t.Parallel()
	const base, exec = "/gateway/c-1", "/api/v1/namespaces/default/pods/p/exec"
	gateway := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	gateway.SetCertificate(gateway.Authority.Serving(t, "gateway.test"))
	gateway.Use(relay.Handle(relay.Path(base+exec), http.HandlerFunc(echoUpgrade)), func(next http.Handler) http.Handler { return http.StripPrefix(base, next) })
	forwardProxy := relay.StartForwardProxy(t, gateway.Endpoint)

	// Nothing listens at the server's address, so only what goes through the forward proxy arrives.
	proxy := start(t, bed.Kubeconfig(t, bed.KubeContext{
		Name: "test", Endpoint: bed.Endpoint{URL: "https://" + bed.FreeAddress(t) + base + "/", CA: gateway.CA}, User: bed.Reader,
		ClusterFields: bed.Map{"proxy-url": forwardProxy.URL, "tls-server-name": "gateway.test"},
	}), "--assume=same-answers")
	newWitness(t, proxy.Client(bed.Admin))
	proxy.Client(bed.Admin).Get(anObject)

	for _, user := range []bed.User{bed.Admin, proxy.Issue("--as-proxy")} {
		for protocol, method := range map[string]string{"SPDY/3.1": http.MethodPost, "websocket": http.MethodGet} {
			before := forwardProxy.Tunnels()
			response, err := proxy.Client(user).Over(bed.HTTP1).With("Connection", "Upgrade").With("Upgrade", protocol).Open(t.Context(), method, exec, nil)
			bed.Check(t, err)
			if response.StatusCode != http.StatusSwitchingProtocols {
				t.Fatalf("%s: got %s", protocol, response.Status)
			}
			fmt.Fprintln(response.Body.(io.Writer), protocol)
			if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != protocol+"\n" || forwardProxy.Tunnels() == before {
				t.Errorf("%s: got %q, %v, through %d new tunnels", protocol, line, err, forwardProxy.Tunnels()-before)
			}
			response.Body.Close()
		}
	}
	for _, request := range gateway.Requests(relay.Any) {
		if !strings.HasPrefix(request.URI, base+"/") || strings.Contains(request.Path, "//") {
			t.Errorf("the gateway got %s", request.URI)
		}
	}
}
