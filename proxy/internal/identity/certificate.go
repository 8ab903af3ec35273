package identity

import (
	"crypto/x509"
	"errors"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/tunnel"
)

// Certificates says which client certificate stands for the proxy's own credential.
type Certificates struct {
	// Holds, which may be nil, reports whether a certificate is in date, and is the one that the proxy holds for the
	// cluster or one that this has renewed.
	Holds func(*x509.Certificate) bool
	// Everywhere accepts it outside tunnels too.
	Everywhere bool
}

// offered reports whether the request has a certificate, in a place where one may count.
func (c Certificates) offered(r *http.Request) bool {
	return r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && (c.Everywhere || tunnel.Of(r) != nil)
}

// presented returns the request's certificate, if the proxy holds it.
// The TLS handshake has proved that the consumer has its key.
func (c Certificates) presented(r *http.Request) *x509.Certificate {
	if !c.offered(r) || c.Holds == nil || !c.Holds(r.TLS.PeerCertificates[0]) {
		return nil
	}
	return r.TLS.PeerCertificates[0]
}

var errCertificateEnded = errors.New("the client certificate has expired, or no longer stands for the proxy's own")

// stillStands ends a request that is under way after any change but a renewal. It would go on with rights that its
// certificate never had.
func (c Certificates) stillStands(certificate *x509.Certificate) error {
	if !c.Holds(certificate) {
		return errCertificateEnded
	}
	return nil
}

// acceptCertificate serves a consumer on the proxy's credential. As at an API server, a token beside it is ignored.
func (id *Identifier) acceptCertificate(c *Consumer, certificate *x509.Certificate) {
	// No Authorization header can begin with a line break, so no token has this key.
	c.Key = keyOf("\n"+string(certificate.Raw), c.impersonation)
	c.transport, c.Issued = id.AsProxy, true
	c.verify = func() error { return id.Certificates.stillStands(certificate) }
}

// Recognizes reports whether a request has a credential that is for this cluster in particular.
func (id *Identifier) Recognizes(r *http.Request) bool {
	issued := findIssued(r.Header.Get("Authorization"))
	if issued == "" || id.Tokens == nil {
		return id.Certificates.presented(r) != nil || id.isOwn(r.Header.Get("Authorization"))
	}
	_, err := id.Tokens.Verify(issued, id.Cluster)
	return err == nil
}

// CanCarry reports whether the cluster would take a request through the proxy for whom it would directly.
// It wouldn't for a certificate that the proxy does not hold, nor for nobody, if the proxy refuses such requests.
func (id *Identifier) CanCarry(r *http.Request) bool {
	if id.Certificates.offered(r) {
		return id.Certificates.presented(r) != nil
	}
	return id.AllowAnonymous || r.Header.Get("Authorization") != "" || takeBearerProtocol(r.Header.Clone()) != ""
}
