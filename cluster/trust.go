package cluster

import (
	"crypto/x509"
	"reflect"
	"slices"

	certutil "k8s.io/client-go/util/cert"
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

// SameRoute reports whether one URL would lead both clusters to the same server: they have the same CAs, the same
// forward proxy and the same TLS server name. A private address may be another cluster in each network.
func (c *Cluster) SameRoute(other *Cluster) bool {
	a, b := c.credentials.link.Load(), other.credentials.link.Load()
	return a.profile.insecure == b.profile.insecure && slices.Equal(a.authorities, b.authorities) &&
		c.endpoint.serverName == other.endpoint.serverName && reflect.DeepEqual(c.endpoint.proxy, other.endpoint.proxy) &&
		c.endpoint.dial == nil && other.endpoint.dial == nil
}

// authoritiesIn returns a bundle's certificates in a form that is the same however the bundle is written.
func authoritiesIn(bundle string) []string {
	certificates, _ := certutil.ParseCertsPEM([]byte(bundle)) // it fails only for no bundle
	var authorities []string
	for _, certificate := range certificates {
		authorities = append(authorities, string(certificate.Raw))
	}
	slices.Sort(authorities)
	return slices.Compact(authorities)
}
