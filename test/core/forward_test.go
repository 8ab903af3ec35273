package core_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// waitEnd waits for the other side to end a stream, in whatever way.
func waitEnd(t *testing.T, stream io.ReadCloser) {
	t.Helper()
	impatient := time.AfterFunc(bed.Patience, func() { stream.Close() })
	if _, _ = io.Copy(io.Discard, stream); !impatient.Stop() {
		t.Error("the stream is still open")
	}
}

func TestExecAndPortForwardCarryEveryByteAndTheEndOfInput(t *testing.T) {
	input := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	for _, protocol := range []string{"SPDY/3.1", "websocket"} {
		t.Run(protocol, func(t *testing.T) {
			f := newFixture(t)
			f.startPod()
			link := f.relay()
			kubectl := bed.NewKubectl(t, bed.StartProxy(t, link.Endpoint).Cluster("test"), bed.Admin)
			command := func(args ...string) *exec.Cmd {
				cmd := kubectl.Command(append([]string{"--namespace=" + f.namespace}, args...)...)
				for _, name := range []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"} {
					cmd.Env = append(cmd.Env, fmt.Sprint(name, "=", protocol == "websocket"))
				}
				return cmd
			}

			cat := command("exec", "-i", podName, "--", "cat")
			cat.Stdin = bytes.NewReader(input)
			if result := bed.Run(t, cat); result.Code != exitCode || result.Stdout != string(input) || !strings.Contains(result.Stderr, farewell) {
				t.Errorf("exec ended with code %d, %d bytes and %q", result.Code, len(result.Stdout), result.Stderr)
			}

			listening := bed.Start(t, command("port-forward", "--address=127.0.0.1", podName, ":80")).WaitLog("Forwarding from")
			conn, err := net.Dial("tcp", strings.Fields(listening)[2])
			bed.Check(t, err)
			defer conn.Close()
			bed.Check(t, conn.SetDeadline(time.Now().Add(bed.Patience)))
			go func() {
				_, _ = conn.Write(input)
				_ = conn.(*net.TCPConn).CloseWrite()
			}()
			if output, err := io.ReadAll(conn); err != nil || string(output) != string(input)+farewell {
				t.Errorf("the port gave %d bytes and %v", len(output), err)
			}

			want := protocol
			if assets.KubeVersion() < "1.30" {
				want = "SPDY/3.1" // kubectl falls back on it when its upgrade is refused
			}
			upgraded := func(r relay.Request) bool { return r.Header.Get("Upgrade") == want }
			if got := link.Count(upgraded); got != 2 || want == protocol && link.Count(func(r relay.Request) bool { return r.Header.Get("Upgrade") != "" }) != 2 {
				t.Errorf("%d upgrades were to %s, or some were to another protocol", got, want)
			}
		})
	}
}

func TestAnExecAndAPortForwardOutlastTheStartOfADrain(t *testing.T) {
	for _, websockets := range []string{"false", "true"} {
		t.Run("websockets="+websockets, func(t *testing.T) {
			f := newFixture(t)
			f.startPod()
			proxy := bed.StartProxy(t, f.Endpoint, "--shutdown-grace-period=2m")
			command := func(args ...string) *exec.Cmd {
				cmd := bed.NewKubectl(t, proxy.Endpoint, bed.Admin).Command(append([]string{"--namespace=" + f.namespace}, args...)...)
				cmd.Env = append(cmd.Env, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+websockets)
				return cmd
			}
			cmd := command("exec", "-i", podName, "--", "cat")
			input, err := cmd.StdinPipe()
			bed.Check(t, err)
			cat, forward := bed.Start(t, cmd), bed.Start(t, command("port-forward", "--address=127.0.0.1", podName, ":80"))
			address := strings.Fields(forward.WaitLog("Forwarding from"))[2]
			fmt.Fprintln(input, "before")
			cat.WaitLog("before")
			watch := proxy.Client(bed.Admin).Watch(f.configMaps)

			proxy.Signal(syscall.SIGTERM)
			_, err = watch.Rest()
			bed.Check(t, err)
			proxy.WaitLog("waiting for execs")
			fmt.Fprintln(input, "during")
			cat.WaitLog("during")
			if input.Close(); cat.Wait() != exitCode {
				t.Errorf("the exec ended with code %d", cat.Wait())
			}
			conn, err := net.Dial("tcp", address)
			bed.Check(t, err)
			defer conn.Close()
			bed.Check(t, errors.Join(conn.SetDeadline(time.Now().Add(bed.Patience)), conn.(*net.TCPConn).CloseWrite()))
			if output, err := io.ReadAll(conn); err != nil || string(output) != farewell {
				t.Errorf("the port gave %q and %v", output, err)
			}
			if forward.Kill(); proxy.Wait() != 0 || strings.Contains(proxy.Log(), "the grace period is over") {
				t.Error("the proxy did not stop cleanly after the last of them")
			}
		})
	}
}

func TestARefusedUpgradeAndAFollowedLogPassThrough(t *testing.T) {
	f := newFixture(t)
	pod, log := f.startPod()
	proxy := bed.StartProxy(t, f.Endpoint)
	looker, _ := f.userWith(bed.Read("pods"), bed.Allow("pods/log", "get"))

	for _, user := range []bed.User{looker, bed.Admin} { // the API server refuses one, and the kubelet the other
		upgrade := func(client *bed.Client) *bed.Response {
			return client.Over(bed.HTTP1).With("Connection", "Upgrade").With("Upgrade", "SPDY/3.1").Do(http.MethodPost, pod+"/exec?command=missing&stdout=true", nil)
		}
		if got, want := upgrade(proxy.Client(user)), upgrade(f.Client(user)); got.Code != want.Code || !bytes.Equal(got.Body, want.Body) || got.Code < 400 {
			t.Errorf("%s got %d %s, and directly %d %s", user.Name, got.Code, got.Body, want.Code, want.Body)
		}
	}
	kubectl, in := bed.NewKubectl(t, proxy.Endpoint, looker), "--namespace="+f.namespace
	bed.Contains(t, kubectl.Run(in, "exec", podName, "--", "cat").Stderr, "forbidden", "pods/exec")

	following := bed.Start(t, kubectl.Command(in, "logs", "-f", podName))
	following.WaitLog("started")
	for _, line := range []string{"one line", "and the next"} {
		log <- line
		following.WaitLog(line)
	}
	if close(log); following.Wait() != 0 {
		t.Errorf("kubectl logs failed: %s", following.Log())
	}
}

// getRaw sends a request's target as it is. Go's client would escape some.
func getRaw(t *testing.T, endpoint bed.Endpoint, target string) *http.Response {
	t.Helper()
	conn, err := tls.Dial("tcp", endpoint.Address(), endpoint.TLS(t, bed.Anonymous))
	bed.Check(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nX-Raw: 1\r\n\r\n", target, bed.Admin.Token)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	bed.Check(t, err)
	return response
}

func TestOddPathsAndQueriesGoUpstreamByteForByte(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	for _, target := range []string{
		f.configMaps + "/a%2Fb", f.configMaps + "/a%2fb|c{d}", f.configMaps + "/a:b%3Ac", f.configMaps + "/", f.configMaps + "/../secrets",
		"/api/v1//configmaps?limit=1", "/api/v1/namespaces/" + f.namespace + "/%63onfigmaps", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:basic-user",
		f.configMaps + "?labelSelector=a&labelSelector=b", f.configMaps + "?z=%zz;y&a=b+c%20d&a", f.secrets + "?", "//version", "/./version",
	} {
		want := getRaw(t, f.Endpoint, target)
		for _, root := range []string{"", "/k8s/clusters/test"} {
			link.Forget()
			got := getRaw(t, proxy.Endpoint, root+target)
			if got.StatusCode != want.StatusCode || got.Header.Get("X-Watchproxy-Source") != "forward" {
				t.Errorf("%s%s got %s %v, and directly %s", root, target, got.Status, got.Header, want.Status)
			}
			sent := link.Requests(func(r relay.Request) bool { return r.Header.Get("X-Raw") != "" })
			if len(sent) == 0 || sent[len(sent)-1].URI != target {
				t.Errorf("%s%s went upstream as %+v", root, target, sent)
			}
		}
	}
}
