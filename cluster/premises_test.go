package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/status"
)

const ownToken = "the-proxys-own-long-token"

func certificateFor(t *testing.T, names ...string) *tls.Certificate {
	t.Helper()
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, names)
	must(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	must(t, err)
	return &pair
}

// serveWith returns a cluster whose server picks its certificate by the name that it is asked for.
func serveWith(t *testing.T, path string, pick func(name string) *tls.Certificate, handler http.HandlerFunc) (*Cluster, *httptest.Server) {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if certificate := pick(hello.ServerName); certificate != nil {
			return &tls.Config{Certificates: []tls.Certificate{*certificate}}, nil
		}
		return nil, errors.ErrUnsupported
	}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL + path, BearerToken: ownToken}
	config.Insecure = true
	c, err := ForConfig("test", config)
	must(t, err)
	t.Cleanup(c.Close)
	return c, server
}

func expectPremise(t *testing.T, what string, c *Cluster, name status.PremiseName, want bool) {
	t.Helper()
	if got, err := c.Premises(nil).Check(t.Context(), name); got != want || err != nil {
		t.Errorf("%s: %s is %v (%v), want %v", what, name, got, err, want)
	}
}

func TestOnlyAnAPIServersCertificatesShowSameAnswers(t *testing.T) {
	plain, named, loopback := certificateFor(t), certificateFor(t, serviceName), certificateFor(t, loopbackName)
	always := func(c *tls.Certificate) func(string) *tls.Certificate {
		return func(string) *tls.Certificate { return c }
	}
	byName := func(all map[string]*tls.Certificate) func(string) *tls.Certificate {
		return func(name string) *tls.Certificate { return all[name] }
	}
	for what, c := range map[string]struct {
		path string
		pick func(string) *tls.Certificate
		want bool
	}{
		"the service's name":       {"", always(named), true},
		"a loopback certificate":   {"", byName(map[string]*tls.Certificate{"": plain, loopbackName: loopback}), true},
		"a kcp workspace":          {"/clusters/root:a", always(named), true},
		"another path":             {"/k8s/clusters/a", always(named), false},
		"neither":                  {"", always(plain), false},
		"a wildcard":               {"", always(certificateFor(t, "*.default.svc")), false},
		"no handshake for others":  {"", byName(map[string]*tls.Certificate{"": plain}), false},
		"a certificate for anyone": {"", func(name string) *tls.Certificate { return certificateFor(t, cmp.Or(name, "a")) }, false},
	} {
		served, _ := serveWith(t, c.path, c.pick, func(http.ResponseWriter, *http.Request) {})
		expectPremise(t, what, served, status.SameAnswers, c.want)
	}
}

func TestTokensCountAsCheckedOnlyIfAMadeUpOneIsRefused(t *testing.T) {
	plain := certificateFor(t)
	for what, c := range map[string]struct {
		// The codes are for a resource, and for discovery.
		madeUp, own [2]int
		want        bool
	}{
		"401":                          {[2]int{401, 401}, [2]int{403, 200}, true},
		"403":                          {[2]int{403, 403}, [2]int{404, 200}, true},
		"public discovery":             {[2]int{401, 200}, [2]int{404, 200}, true},
		"a trusted address":            {[2]int{404, 200}, [2]int{404, 200}, false},
		"one with few rights":          {[2]int{403, 200}, [2]int{404, 200}, false},
		"one whose server is starting": {[2]int{403, 403}, [2]int{403, 403}, false},
	} {
		served, _ := serveWith(t, "", func(string) *tls.Certificate { return plain }, func(w http.ResponseWriter, r *http.Request) {
			codes := c.madeUp
			if r.Header.Get("Authorization") == "Bearer "+ownToken {
				codes = c.own
			}
			if strings.Contains(r.URL.Path, "/namespaces/") {
				w.WriteHeader(codes[0])
			} else {
				w.WriteHeader(codes[1])
			}
		})
		expectPremise(t, what, served, status.TokensChecked, c.want)
	}
}

func TestAGatewayThatTakesTheServersPlaceGetsNoRequestThatWasAdmittedBefore(t *testing.T) {
	var shown atomic.Pointer[tls.Certificate]
	var deletes atomic.Int64
	named := certificateFor(t, serviceName)
	shown.Store(named)
	c, server := serveWith(t, "", func(string) *tls.Certificate { return shown.Load() }, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		if r.Method == http.MethodDelete {
			deletes.Add(1)
		}
	})
	send := func() error {
		request := kube.NewGet(t.Context(), "/api/v1/pods", nil, "*/*")
		request.Method = http.MethodDelete
		_, _, err := kube.Client{Transport: c.NoCredential()}.Read(request)
		return err
	}
	expectPremise(t, "at first", c, status.TokensChecked, true)
	unchanged := c.Premises(nil).Unchanged()

	shown.Store(certificateFor(t, serviceName))
	if err := send(); err != nil || unchanged.Err() != nil {
		t.Fatalf("a renewed certificate failed a request (%v), or counted as a change (%v)", err, unchanged.Err())
	}

	shown.Store(certificateFor(t))
	server.CloseClientConnections()
	if err := send(); !errors.Is(err, errServerChanged) || deletes.Load() != 1 || unchanged.Err() == nil {
		t.Fatalf("got %v after %d deletes, and the change was noted as %v", err, deletes.Load(), unchanged.Err())
	}
	expectPremise(t, "behind the gateway", c, status.TokensChecked, false)
	expectPremise(t, "behind the gateway", c, status.SameAnswers, false)

	shown.Store(named)
	must(t, send())
	expectPremise(t, "without it", c, status.SameAnswers, true)
}

func TestAnotherClusterThatTakesTheAddressGetsNoRequestThatWasAdmittedBefore(t *testing.T) {
	certificates := map[string]*tls.Certificate{}
	for _, name := range []string{"east-1", "east-2", "west-1"} {
		certificates[name] = certificateFor(t, serviceName)
	}
	var answering atomic.Value
	var deletes atomic.Int64
	answering.Store("east-1")
	pick := func(string) *tls.Certificate { return certificates[answering.Load().(string)] }
	c, _ := serveWith(t, "", pick, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		if r.Method == http.MethodDelete {
			deletes.Add(1)
		}
		_, _ = io.WriteString(w, `{"items":[{"metadata":{"uid":"`+answering.Load().(string)[:4]+`"}}]}`)
	})
	send := func(printed mark.Mark) error {
		if err := c.Premises(nil).CheckURL(t.Context(), printed); err != nil {
			return err
		}
		request := kube.NewGet(t.Context(), "/api/v1/pods", nil, "*/*")
		request.Method = http.MethodDelete
		_, _, err := kube.Client{Transport: c.NoCredential()}.Read(request)
		return err
	}
	printed := c.Mark(t.Context())
	answering.Store("east-2")
	must(t, send(printed))
	must(t, send(printed))

	// The last is a server that has been met before.
	for _, next := range []string{"west-1", "east-1"} {
		answering.Store(next)
		if err := send(printed); !errors.Is(err, errServerChanged) {
			t.Fatalf("%s: the request that met it got %v", next, err)
		}
		if err := send(printed); !errors.As(err, new(*OtherClusterError)) {
			t.Fatalf("%s: the next request got %v", next, err)
		}
		printed = c.Mark(t.Context())
	}
	if got := deletes.Load(); got != 2 {
		t.Errorf("%d deletes were sent, want the first 2", got)
	}
	must(t, send(printed))
}

func TestAPlaceholderIsNotTheProxysOwnCredential(t *testing.T) {
	for token, want := range map[string]bool{ownToken: true, "unused": false} {
		c, err := ForConfig("test", &rest.Config{Host: "https://a.test", BearerToken: token})
		must(t, err)
		if c.IsOwnCredential("Bearer "+token) != want || c.IsOwnCredential("Bearer "+token+"x") {
			t.Errorf("the token %q: want %v", token, want)
		}
		c.Close()
	}
}

func TestAGatewayThatLendsItsCredentialServesOnlyThoseWithAToken(t *testing.T) {
	plain := certificateFor(t)
	c, _ := serveWith(t, "", func(string) *tls.Certificate { return plain }, func(w http.ResponseWriter, r *http.Request) {
		if sent := r.Header.Get("Authorization"); strings.HasPrefix(sent, "Bearer ") && sent != "Bearer "+ownToken {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	for _, isBearer := range []bool{true, false} {
		if got, err := c.Premises(nil).CheckCredential(t.Context(), isBearer); got != isBearer || err != nil {
			t.Errorf("with a token: %v; admitted: %v, %v", isBearer, got, err)
		}
	}
}
