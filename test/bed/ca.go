package bed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// KeyPair is a certificate and its private key, in PEM.
type KeyPair struct{ Cert, Key []byte }

// TLS parses the pair.
func (k KeyPair) TLS(t T) tls.Certificate {
	t.Helper()
	cert, err := tls.X509KeyPair(k.Cert, k.Key)
	Check(t, err)
	return cert
}

// CA is a certificate authority.
type CA struct{ KeyPair }

// NewCA makes an authority that nothing trusts yet.
func NewCA(t T) *CA {
	t.Helper()
	template := x509.Certificate{
		Subject: pkix.Name{CommonName: UniqueName("ca")}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	key, keyPEM := newKey(t)
	return &CA{KeyPair{Cert: sign(t, &template, key, tls.Certificate{Leaf: &template, PrivateKey: key}), Key: keyPEM}}
}

// Issue signs a certificate for a new key. Unless the template has NotAfter, it is valid for a month.
func (ca *CA) Issue(t T, template x509.Certificate) KeyPair {
	t.Helper()
	key, keyPEM := newKey(t)
	return KeyPair{Cert: sign(t, &template, key, ca.TLS(t)), Key: keyPEM}
}

// Serving issues a server's certificate for the names and IP addresses, or for loopback if there are none.
func (ca *CA) Serving(t T, hosts ...string) KeyPair {
	t.Helper()
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1"}
	}
	template := x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.Issue(t, template)
}

// APIServing is Serving for loopback, with the name by which an API server is known.
func (ca *CA) APIServing(t T) KeyPair {
	t.Helper()
	return ca.Serving(t, "localhost", "127.0.0.1", "kubernetes.default.svc")
}

func newKey(t T) (*ecdsa.PrivateKey, []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	Check(t, err)
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

func sign(t T, template *x509.Certificate, key *ecdsa.PrivateKey, issuer tls.Certificate) []byte {
	t.Helper()
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	Check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
