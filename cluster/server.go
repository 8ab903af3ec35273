package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	// serviceName is in the certificate of a cluster's own API server, since pods reach it by that name.
	serviceName = "kubernetes.default.svc"
	// loopbackName has a certificate of its own at every server that is built on k8s.io/apiserver.
	loopbackName = "apiserver-loopback-client"
)

// server is whatever ends TLS at one address with one certificate: an API server, or a gateway in front of one.
// Its checks have connections of their own, so they can run during a handshake, and a 401 ends nobody else's.
type server struct {
	cluster  *Cluster
	endpoint *endpoint
	// certificate is nil over plain HTTP.
	certificate *x509.Certificate

	// checksOthers is checksTokens for a request with another kind of credential, or with none.
	isAPIServer, checksTokens, checksOthers *check
	// uid is asked only of a server that takes another's place.
	uid *check
	// wasCurrent is guarded by the serverSet's lock.
	wasCurrent bool
}

func newServer(c *Cluster, e *endpoint, certificate *x509.Certificate) *server {
	s := &server{cluster: c, endpoint: e, certificate: certificate}
	s.isAPIServer, s.checksTokens = newCheck(c.life, s.askIsAPIServer), newCheck(c.life, s.askChecksTokens)
	s.checksOthers, s.uid = newCheck(c.life, s.askChecksOthers), newUIDCheck(c.life, s.askUID)
	return s
}

func (s *server) askIsAPIServer(ctx context.Context) (evidence, error) {
	_, notKCP := apipath.SplitPrefix(s.endpoint.url.EscapedPath())
	switch {
	case s.certificate == nil:
		return evidence{detail: "the server is reached over plain HTTP, which API servers don't serve"}, nil
	case notKCP != "":
		return evidence{detail: "the server's URL has a path, as a gateway's does"}, nil
	case slices.Contains(s.certificate.DNSNames, serviceName):
		return evidence{holds: true, detail: "the server's certificate names " + serviceName}, nil
	}
	const neither = "the server's certificate doesn't name " + serviceName + ", and it has none for " + loopbackName
	has, err := s.hasCertificateFor(ctx, loopbackName)
	if err != nil {
		// A gateway may end the handshake for a name that it doesn't know. A server that is down ends all.
		request := outbound(s.endpoint, kube.NewGet(ctx, probePath, nil, "*/*"))
		if _, err := s.send(ctx, s.alone(s.link().noCredential.config), request); err != nil {
			return evidence{}, err
		}
		return refuted(neither, time.Minute), nil
	}
	if !has {
		return refuted(neither, lastingLife), nil
	}
	// A proxy that inspects TLS makes a certificate for whatever name it is asked.
	if hasAny, _ := s.hasCertificateFor(ctx, "no-such-name.watchproxy.invalid"); hasAny {
		return refuted("the server makes a certificate for any name, as a gateway may", lastingLife), nil
	}
	return evidence{holds: true, detail: "the server has a certificate for " + loopbackName}, nil
}

// hasCertificateFor sends no credential, since nothing vouches for such a certificate.
func (s *server) hasCertificateFor(ctx context.Context, name string) (bool, error) {
	if proxy := s.endpoint.proxy; proxy != nil && proxy.Scheme == "https" {
		return false, nil // net/http would skip the check of that proxy too, and send it its password
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: name, InsecureSkipVerify: true} //nolint:gosec // see above
	response, err := s.send(ctx, s.alone(config), outbound(s.endpoint, kube.NewGet(ctx, probePath, nil, "*/*")))
	return err == nil && slices.Contains(response.certificates[0].DNSNames, name), err
}

func (s *server) askChecksTokens(ctx context.Context) (evidence, error) {
	return s.askRefuses(ctx, "Bearer watchproxy-made-up-"+rand.Text())
}

// askChecksOthers finds a gateway that checks a token, and lends its own credential to a request that has none.
func (s *server) askChecksOthers(ctx context.Context) (evidence, error) {
	found, err := s.askRefuses(ctx, "")
	if err != nil || !found.holds {
		return found, err
	}
	return s.askRefuses(ctx, "Basic "+base64.StdEncoding.EncodeToString([]byte("watchproxy:"+rand.Text())))
}

// askRefuses sends a made-up credential. A refusal counts for long only if the proxy's own gets further: a gateway
// that ignores tokens passes refusals on too, while its own credential is bad or the server is starting.
func (s *server) askRefuses(ctx context.Context, authorization string) (evidence, error) {
	isAPIServer, err := s.isAPIServer.require(ctx)
	if err != nil || isAPIServer.holds {
		return evidence{holds: true, detail: "TLS ends in an API server"}, err
	}
	const refused = "a made-up token is refused"
	// A gateway may give discovery to anybody, so a resource comes first. But only a 401 says anything there.
	for i, path := range []string{"/api/v1/namespaces/default/configmaps/watchproxy", "/api", "/apis"} {
		madeUp, err := s.status(ctx, path, authorization)
		switch {
		case err != nil:
			return evidence{}, err
		case madeUp < http.StatusMultipleChoices:
			return refuted("the gateway accepts a made-up token", time.Minute), nil
		case madeUp != http.StatusUnauthorized && i == 0:
			continue
		}
		own := s.statusAsProxy(ctx, path)
		switch {
		case own != 0 && own != madeUp && (madeUp == http.StatusUnauthorized || own < http.StatusMultipleChoices):
			return shown(refused, lastingLife), nil
		case madeUp == http.StatusUnauthorized, madeUp == http.StatusForbidden && own == 0:
			return shown(refused, briefLife), nil
		}
	}
	return refuted("the gateway answers a made-up token as it does the proxy's credential", briefLife), nil
}

func (s *server) link() *link { return s.cluster.credentials.link.Load() }

// status returns the code for a GET with an Authorization header, or with none. An outage is an error.
func (s *server) status(ctx context.Context, path, authorization string) (int, error) {
	request := kube.NewGet(ctx, path, nil, "application/json")
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := s.send(ctx, s.alone(s.link().noCredential.config), outbound(s.endpoint, request))
	return response.code, cmp.Or(err, response.outage)
}

// statusAsProxy returns zero if the proxy has no credential to send, or gets no verdict on it.
func (s *server) statusAsProxy(ctx context.Context, path string) int {
	l, err := s.cluster.credentials.login(ctx, s.link())
	if err != nil || !l.hasCredential() {
		return 0
	}
	transport := aloneAsProxy{s, l}
	response, err := s.send(ctx, transport.connections(), transport.authorize(kube.NewGet(ctx, path, nil, "application/json")))
	if err != nil || response.outage != nil {
		return 0
	}
	return response.code
}

func (s *server) askUID(ctx context.Context) (string, error) {
	l, err := s.cluster.credentials.login(ctx, s.link())
	if err != nil {
		return "", err
	}
	return readClusterUID(ctx, aloneAsProxy{s, l}, answerTime)
}

// aloneAsProxy sends a link's credential to one server, on a new connection each time.
type aloneAsProxy struct {
	server *server
	link   *link
}

func (t aloneAsProxy) RoundTrip(request *http.Request) (*http.Response, error) {
	return t.server.cluster.life.traffic.Send(t.connections(), t.authorize(request))
}

func (t aloneAsProxy) connections() http.RoundTripper {
	transport := t.server.alone(t.link.asProxy.config)
	if wrap := t.link.profile.wrap; wrap != nil {
		return wrap(transport)
	}
	return transport
}

func (t aloneAsProxy) authorize(request *http.Request) *http.Request {
	signer := asProxyTransport{endpoint: t.server.endpoint, userAgent: t.server.cluster.options.UserAgent}
	return signer.authorize(request, t.link)
}

// alone returns a transport that has a new connection for each request.
func (s *server) alone(config *tls.Config) http.RoundTripper {
	transport := newTransport(s.cluster.credentials.dialer, config)
	transport.DisableKeepAlives = true
	return transport
}

// head is a response whose body has been closed.
type head struct {
	code         int
	certificates []*x509.Certificate
	// outage is set for an answer that says nothing about the request.
	outage error
}

func (s *server) send(ctx context.Context, transport http.RoundTripper, request *http.Request) (head, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	if request.Header.Get("User-Agent") == "" {
		request.Header.Set("User-Agent", s.cluster.options.UserAgent)
	}
	response, err := s.cluster.life.traffic.Send(transport, request.WithContext(ctx))
	if err != nil {
		return head{}, err
	}
	defer func() { _ = response.Body.Close() }()
	answer := head{code: response.StatusCode}
	if response.TLS != nil {
		answer.certificates = response.TLS.PeerCertificates
	}
	if answer.code == http.StatusTooManyRequests || answer.code >= http.StatusInternalServerError {
		answer.outage = diagnosis.FromResponse(response)
	}
	return answer, nil
}
