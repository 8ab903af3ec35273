package cluster

import (
	"bytes"
	"crypto/x509"
	"reflect"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/cabundle"
	"github.com/watchproxy/watchproxy/internal/mark"
)

// ClientCertificate returns the proxy's client certificate, if that alone makes AsProxy what it is. Whoever holds
// the certificate's key then gains nothing by AsProxy. It returns nil if there is also a token, a password,
// a WrapTransport or an impersonation. The caller must not change the result.
func (c *Cluster) ClientCertificate() *x509.Certificate {
	l := c.credentials.current()
	if l.authorization != nil || l.profile.wrap != nil || l.profile.impersonation != nil {
		return nil
	}
	return l.leaf
}

// HoldsCertificate reports whether a client certificate is ClientCertificate, or one that it has renewed. A renewal
// keeps the subject and the CA, so the cluster gives both the same rights until the older one expires.
func (c *Cluster) HoldsCertificate(certificate *x509.Certificate) bool {
	own := c.ClientCertificate()
	if own == nil || time.Now().After(certificate.NotAfter) {
		return false
	}
	return certificate.Equal(own) ||
		renews(own, certificate) && slices.ContainsFunc(c.credentials.link.Load().formerLeaves, certificate.Equal)
}

func renews(next, old *x509.Certificate) bool {
	return bytes.Equal(next.RawSubject, old.RawSubject) && bytes.Equal(next.RawIssuer, old.RawIssuer) &&
		bytes.Equal(next.AuthorityKeyId, old.AuthorityKeyId)
}

// maxFormerLeaves bounds what a plugin costs that prints a new certificate at each run.
const maxFormerLeaves = 16

// leavesBefore returns the client certificates that came before next, the latest first. The link may be nil.
func (l *link) leavesBefore(next *x509.Certificate) []*x509.Certificate {
	switch {
	case l == nil:
		return nil
	case l.leaf == nil || l.leaf.Equal(next):
		return l.formerLeaves
	}
	return append([]*x509.Certificate{l.leaf}, l.formerLeaves[:min(len(l.formerLeaves), maxFormerLeaves-1)]...)
}

// SameRoute reports whether one URL would lead both clusters to the same server: they have the same CAs, the same
// forward proxy and the same TLS server name. A private address may be another cluster in each network.
func (c *Cluster) SameRoute(other *Cluster) bool {
	a, b := c.credentials.link.Load(), other.credentials.link.Load()
	return a.profile.insecure == b.profile.insecure && slices.Equal(a.authorities, b.authorities) &&
		c.endpoint.serverName == other.endpoint.serverName && reflect.DeepEqual(c.endpoint.proxy, other.endpoint.proxy) &&
		c.endpoint.dial == nil && other.endpoint.dial == nil
}

// IsFromSecretOf reports whether a mark was made for the very Secret that the cluster was read from.
func (c *Cluster) IsFromSecretOf(m mark.Mark) bool {
	return m.Secret != "" && m.Secret == c.mark().Secret
}

// withoutAddedCAs leaves out what attaching has added to a bundle. The proxy must not take a certificate of its own
// making for the cluster's, and a cluster's mark and route must not change when it is attached.
func withoutAddedCAs(bundle string) string {
	own, _ := cabundle.Split([]byte(bundle))
	return string(own)
}
