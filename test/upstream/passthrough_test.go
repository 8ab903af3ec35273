package upstream_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// startEcho is a service with no TLS. It greets, and sends back what it got once that has ended.
func startEcho(t *testing.T) (address string, got <-chan []byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bed.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	received := make(chan []byte, 100)
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			_, _ = io.WriteString(c, "hello ")
			all, _ := io.ReadAll(c)
			_, _ = c.Write(all)
			_ = c.Close()
			received <- all
		}
	}()
	return listener.Addr().String(), received
}

// exchange sends a CONNECT and then bytes, and returns the status and all that came after it.
func exchange(t *testing.T, proxy *bed.Proxy, address string, sent []byte) (int, string) {
	t.Helper()
	c, err := net.Dial("tcp", strings.TrimPrefix(proxy.ConnectURL, "http://"))
	bed.Check(t, err)
	defer c.Close()
	bed.Check(t, c.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprintf(c, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	bed.Check(t, err)
	reader := bufio.NewReader(c)
	response, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect})
	bed.Check(t, err)
	_, _ = c.Write(sent)
	_ = c.(*net.TCPConn).CloseWrite()
	rest, _ := io.ReadAll(reader)
	return response.StatusCode, string(rest)
}

func TestOtherTrafficIsPassedThroughOnlyWhenAskedForOnLoopback(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	echo, _ := startEcho(t)
	corporate := relay.StartForwardProxy(t, bed.Endpoint{URL: "http://" + echo})
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: cluster.Endpoint, User: bed.Reader})
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: kubeconfig, Args: []string{connectListen, "--connect-others"}, Env: []string{"HTTPS_PROXY=" + corporate.URL},
	})
	large := bytes.Repeat([]byte("x"), 1<<20)
	for i, address := range []string{echo, "sts.invalid:443"} { // Go takes no HTTPS_PROXY for loopback
		if code, got := exchange(t, proxy, address, large); code != http.StatusOK || got != "hello "+string(large) {
			t.Errorf("%s: got %d, and %d bytes", address, code, len(got))
		}
		if got := corporate.Tunnels(); got != i {
			t.Errorf("after %s, HTTPS_PROXY has had %d tunnels", address, got)
		}
	}
	if code, _ := exchange(t, proxy, bed.FreeAddress(t), nil); code != http.StatusBadGateway {
		t.Errorf("an address where nothing listens gets %d", code)
	}
	way{Endpoint: bed.Endpoint{URL: cluster.URL, CA: cluster.CA, ProxyURL: proxy.ConnectURL}, user: bed.Admin}.
		expectServed(t, false, "the pod's own cluster, with no trust")

	own := bed.FreeAddress(t)
	for want, args := range map[string][]string{
		"must be on loopback":         {"--connect-others", "--connect-listen=0.0.0.0:0"},
		"no use without":              {"--connect-others"},
		"keep-attached needs":         {"--keep-attached", connectListen},
		"is for a sidecar":            {"--write-pod-trust=" + t.TempDir()},
		"is this proxy's own address": {"--connect-others", "--connect-listen=" + own},
	} {
		cmd := proxy.Command("serve", append(args, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0")...)
		cmd.Env = append(cmd.Env, "HTTPS_PROXY=http://"+own)
		bed.Contains(t, bed.Run(t, cmd).Stderr, want)
	}
}

func TestASecretOpensNoRelayToWhatIsNoTLSServer(t *testing.T) {
	h := startHub(t, connectListen)
	echo, got := startEcho(t)
	h.direct.Create(h.secrets, argoSecret(t, "prod", h.newCluster(t), bed.Admin))
	h.move(t, "argocd", "attach")
	h.direct.Create(h.secrets, argoSecret(t, "odd", bed.Endpoint{URL: "https://" + echo, CA: h.cluster.CA}, bed.Anonymous))
	h.expectPassed(t, "odd", "credential")

	near, far := net.Pipe()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: "127.0.0.1"}).Handshake() }()
	hello := make([]byte, 1<<14)
	n, _ := far.Read(hello)
	_ = far.Close()
	for _, sent := range []string{"command", string(hello[:n]) + "command"} {
		if _, answer := exchange(t, h.Proxy, echo, []byte(sent)); answer != "" {
			t.Errorf("the service's answer came through: %q", answer)
		}
	}
	h.WaitLog("it does not speak TLS")
	for received := range got { // the proxy's own checks of that cluster come here too
		if bytes.HasPrefix(received, hello[:n]) {
			if len(received) > n {
				t.Errorf("the service got more than the hello: %q", received[n:])
			}
			break
		}
	}
}

func TestATunnelReachesOnlyTheClusterOfItsSecret(t *testing.T) {
	h := startHub(t, connectListen)
	// One address, name and CA are three clusters: directly, and behind each of two forward proxies.
	codes, ca := map[string]int{"near": http.StatusOK, "east": http.StatusAccepted, "west": http.StatusCreated}, bed.NewCA(t)
	var url string
	for _, name := range []string{"near", "east", "west"} {
		site := relay.StartHTTP(t, h.cluster.Endpoint, relay.HTTPOptions{})
		site.SetCertificate(ca.APIServing(t))
		config := bed.ArgoConfig(bed.Endpoint{CA: ca.Cert}, bed.Admin)
		if name == "near" {
			url = site.URL
		} else {
			site.Use(relay.Answer(relay.Path(anObject), codes[name]))
			config["proxyUrl"] = relay.StartForwardProxy(t, site.Endpoint).URL
		}
		h.direct.Create(h.secrets, bed.ArgoSecret(t, name, url, config))
	}
	h.served(t, "near")
	h.move(t, "argocd", "attach", "--cluster=near")
	h.move(t, "argocd", "attach", "--cluster=east", "--cluster=west", "--proxy-url="+h.ConnectURL)
	ways := map[string]way{}
	for name := range codes {
		ways[name] = h.argoWay(t, name, h.ConnectURL)
	}
	for _, isServed := range []bool{true, false} {
		for name, w := range ways {
			w.expectServed(t, isServed, name)
			if got := w.client(t).Do(http.MethodGet, anObject, nil).Code; got != codes[name] {
				t.Errorf("a request for %s got %d", name, got)
			}
		}
		h.move(t, "argocd", "detach")
	}

	h.direct.Delete(h.secrets + "/cluster-east")
	bed.Eventually(t, func() error {
		response, err := ways["east"].client(t).Try(http.MethodGet, anObject, nil)
		if err == nil && response.Code != codes["east"] {
			t.Fatalf("with its Secret gone, a request for east got %d", response.Code)
		}
		if err == nil || !strings.Contains(err.Error(), "serves no cluster") {
			return fmt.Errorf("it is not refused: %w", err)
		}
		return nil
	})
}
