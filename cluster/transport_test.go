package cluster

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func serve(t *testing.T, http2 bool, handler http.HandlerFunc) *rest.Config {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = http2, &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return config
}

func open(t *testing.T, config *rest.Config, options Options) *Cluster {
	t.Helper()
	c, err := New(Spec{Name: "test", Config: config}, options)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// request is as a server hands it to a proxy. The header is pairs of name and value.
func request(t *testing.T, method, uri, body string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, "", strings.NewReader(body))
	must(t, err)
	req.URL, err = url.ParseRequestURI(uri)
	must(t, err)
	req.Host, req.RequestURI = "the-proxy", uri
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	return req
}

// ask returns the body of the answer, or the error's text.
func ask(transport http.RoundTripper, req *http.Request) string {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func echoIdentity(w http.ResponseWriter, r *http.Request) {
	h := r.Header
	fmt.Fprint(w, h["Authorization"], len(r.TLS.PeerCertificates) > 0, h["Impersonate-User"], h["Impersonate-Group"], h["User-Agent"], h["Accept-Encoding"], IsLoop(h))
}

func TestOnlyAsProxyCarriesTheProxysCredential(t *testing.T) {
	config := serve(t, true, echoIdentity)
	var err error
	config.CertData, config.KeyData, err = certutil.GenerateSelfSignedCertKey("proxy", nil, nil)
	must(t, err)
	config.BearerToken, config.Impersonate = "own", rest.ImpersonationConfig{UserName: "robot", Groups: []string{"robots"}}
	c := open(t, config, Options{UserAgent: "watchproxy"})

	req := request(t, "GET", "/", "", "Authorization", "Bearer theirs", "Impersonate-Group", "system:masters", "Via", "1.1 gateway")
	expect(t, ask(c.AsProxy(), req), "[Bearer own] true [robot] [robots] [watchproxy] [] true")
	expect(t, ask(c.NoCredential(), req), "[Bearer theirs] false [] [system:masters] [] [] true")
	expect(t, ask(c.AsProxy(), request(t, "GET", "/", "", "Impersonate-User", "alice")), "[Bearer own] true [alice] [] [watchproxy] [] true")
	if IsLoop(req.Header) || len(req.Header) != 3 {
		t.Errorf("the caller's request was changed: %v", req.Header)
	}
}

func TestPathAndQueryGoUpByteForByte(t *testing.T) {
	for _, http2 := range []bool{true, false} {
		config := serve(t, http2, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
		config.Host = strings.Replace(config.Host, "://", "://me:hunter2@", 1) + "/base%2Fx/"
		c := open(t, config, Options{})
		for _, uri := range []string{"/api/a%2Fb//c:d/*?x=1&x=2;y=%zz", "/a|b%2f{c}", "/a/../b", "/a?", "//x/%41"} {
			expect(t, ask(c.NoCredential(), request(t, "GET", uri, "")), "/base%2Fx"+uri)
		}
		if got := ask(c.AsProxy(), request(t, "GET", "/%2e%2e/other", "")); !strings.Contains(got, "could leave") {
			t.Errorf("the proxy's credential left the server's path: %s", got)
		}
		if strings.Contains(c.Server()+c.Identity(), "hunter2") {
			t.Errorf("%s, %s", c.Server(), c.Identity())
		}
	}
}

func TestAWriteThatWasSentIsNeverReplayed(t *testing.T) {
	var writes atomic.Int32
	c := open(t, serve(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.Header.Get("Idempotency-Key") == "k" {
			writes.Add(1)
			panic(http.ErrAbortHandler)
		}
	}), Options{})
	expect(t, ask(c.NoCredential(), request(t, "GET", "/", "")), "") // net/http replays only on a connection that was used before
	if got := ask(c.NoCredential(), request(t, "POST", "/", "x", "Idempotency-Key", "k")); !strings.HasPrefix(got, "error") || writes.Load() != 1 {
		t.Errorf("got %q after %d writes", got, writes.Load())
	}
}

func TestAnUpgradeUsesHTTP1AndCanBeHalfClosed(t *testing.T) {
	c := open(t, serve(t, true, func(w http.ResponseWriter, _ *http.Request) {
		conn, input, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		all, _ := io.ReadAll(input)
		fmt.Fprintf(conn, "got %s", all)
	}), Options{})
	resp, err := c.NoCredential().RoundTrip(request(t, "POST", "/exec", "", "Connection", "Upgrade", "Upgrade", "SPDY/3.1"))
	must(t, err)
	defer resp.Body.Close()
	fmt.Fprint(resp.Body.(io.Writer), "input")
	must(t, resp.Body.(interface{ CloseWrite() error }).CloseWrite())
	answer, _ := io.ReadAll(resp.Body)
	expect(t, string(answer), "got input")
}

// accepting answers 401 to all but one token, and otherwise echoes the body.
func accepting(token string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "rejected", http.StatusUnauthorized)
			return
		}
		_, _ = io.Copy(w, r.Body)
	}
}

func TestA401RereadsTheTokenFileAtOnce(t *testing.T) {
	config := serve(t, true, accepting("new"))
	config.BearerTokenFile = write(t, filepath.Join(t.TempDir(), "token"), "old\n")
	c := open(t, config, Options{ReloadInterval: time.Hour})
	expect(t, ask(c.AsProxy(), request(t, "POST", "/", "body")), "rejected\n")
	write(t, config.BearerTokenFile, "new\r\n")
	expect(t, ask(c.AsProxy(), request(t, "POST", "/", "body")), "body")
}

func TestUpdateSwapsTheCredentialButNeverTheServer(t *testing.T) {
	config := serve(t, true, accepting("new"))
	c := open(t, config, Options{})
	own := c.AsProxy()
	update := func(change func(*rest.Config)) string {
		next := rest.CopyConfig(config)
		change(next)
		same, err := c.Update(Spec{Config: next})
		return fmt.Sprint(same, err != nil, c.HasCredential())
	}
	expect(t, update(func(*rest.Config) {}), "true false false")
	expect(t, update(func(n *rest.Config) { n.BearerToken, n.Host = "new", n.Host+"/" }), "true false true")
	expect(t, update(func(n *rest.Config) { n.CAData = []byte("rubbish") }), "true true true")
	expect(t, update(func(n *rest.Config) { n.Host += "/other" }), "false false true")
	expect(t, update(func(n *rest.Config) { n.ServerName = "other" }), "false false true")
	expect(t, ask(own, request(t, "POST", "/", "body")), "body")
}

func holdOpen(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func TestRequestsPastAStreamLimitGetNewConnections(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(holdOpen))
	server.EnableHTTP2, server.Config.HTTP2 = true, &http.HTTP2Config{MaxConcurrentStreams: 2}
	server.StartTLS()
	defer server.Close()
	c := open(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, Options{})
	var bodies []io.Reader
	for range 7 {
		resp, err := c.NoCredential().RoundTrip(request(t, "GET", "/", ""))
		must(t, err)
		bodies = append(bodies, resp.Body)
	}
	c.Close()
	for _, body := range bodies {
		if _, err := io.ReadAll(body); err == nil {
			t.Error("Close must break an open stream, not end it cleanly")
		}
	}
}

// muteListener's connections say nothing more once muted is set.
type muteListener struct {
	net.Listener
	muted *atomic.Bool
}

func (l muteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return muteConn{conn, l.muted}, err
}

type muteConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c muteConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestPingsEndAStreamOnADeadConnection(t *testing.T) {
	var muted atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(holdOpen))
	server.EnableHTTP2, server.Listener = true, muteListener{server.Listener, &muted}
	server.StartTLS()
	t.Cleanup(server.Close)
	c := open(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, Options{DeadConnectionTimeout: 2 * time.Second})
	resp, err := c.NoCredential().RoundTrip(request(t, "GET", "/", ""))
	must(t, err)
	muted.Store(true)
	_, err = io.ReadAll(resp.Body)
	if fault := diagnosis.Of(diagnosis.Attempt{}, err); fault == nil || fault.Kind != diagnosis.Timeout {
		t.Errorf("got %v", fault)
	}
}
