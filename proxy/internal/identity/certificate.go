package identity

import (
	"bytes"
	"crypto/x509"
	"errors"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/tunnel"
)

// Certificates says which client certificate stands for the proxy's own credential.
type Certificates struct {
	// Own returns the certificate that the proxy holds for the cluster, or nil.
	Own func() *x509.Certificate
	// Everywhere accepts it outside tunnels too.
	Everywhere bool
}

// offered reports whether the request has a certificate, in a place where one may count.
func (c Certificates) offered(r *http.Request) bool {
	return r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && (c.Everywhere || tunnel.Address(r) != "")
}

// presented returns the request's certificate, if it is the very one that the proxy holds, and in date.
// The TLS handshake has proved that the consumer has its key.
func (c Certificates) presented(r *http.Request) *x509.Certificate {
	if !c.offered(r) {
		return nil
	}
	certificate := r.TLS.PeerCertificates[0]
	if !certificate.Equal(c.Own()) || time.Now().After(certificate.NotAfter) {
		return nil
	}
	return certificate
}

var errCertificateEnded = errors.New("the client certificate has expired, or no longer stands for the proxy's own")

// stillStands lets a request that is under way outlast a renewal, which keeps the subject and the CA.
// After any other change it would go on with rights that its certificate never had.
func (c Certificates) stillStands(certificate *x509.Certificate) error {
	own := c.Own()
	renewed := own != nil && bytes.Equal(own.RawSubject, certificate.RawSubject) &&
		bytes.Equal(own.RawIssuer, certificate.RawIssuer) && bytes.Equal(own.AuthorityKeyId, certificate.AuthorityKeyId)
	if !renewed || time.Now().After(certificate.NotAfter) {
		return errCertificateEnded
	}
	return nil
}

// acceptCertificate serves a consumer on the proxy's credential. As at an API server, a token beside it is ignored.
func (id *Identifier) acceptCertificate(c *Consumer, certificate *x509.Certificate) {
	// No Authorization header can begin with a line break, so no token has this key.
	c.Key = keyOf("\n"+string(certificate.Raw), c.header)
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
