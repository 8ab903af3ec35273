package tls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	day               = 24 * time.Hour
	authorityLifetime = 3650 * day
	servingLifetime   = 90 * day
	// renewBefore is longer than the two weeks at which alerts on expiry usually fire.
	renewBefore = 30 * day
	// clockSkew lets a consumer whose clock is behind accept a new certificate.
	clockSkew = time.Hour
)

// Authority is a CA that signs serving certificates.
type Authority struct {
	pair tls.Certificate
	// byName has a *Serving for each name that CertificateFor was given.
	byName sync.Map
}

// GenerateAuthority returns a new CA as PEM: its PKCS #8 private key, then its certificate.
func GenerateAuthority() ([]byte, error) { return GenerateNamedAuthority("watchproxy CA") }

// GenerateNamedAuthority is GenerateAuthority for a CA whose name begins with these words.
func GenerateNamedAuthority(name string) ([]byte, error) {
	pair, err := sign(&x509.Certificate{
		// Consumers that trust several of these CAs tell them apart by name.
		Subject:               pkix.Name{CommonName: name + " " + rand.Text()[:8]},
		NotAfter:              time.Now().Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("generate a CA: %w", err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("generate a CA: %w", err)
	}
	authority := Authority{pair: *pair}
	return append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), authority.CertificatePEM()...), nil
}

// ParseAuthority reads what GenerateAuthority wrote.
func ParseAuthority(keyAndCertificate []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(keyAndCertificate, keyAndCertificate)
	switch {
	case err != nil:
		return nil, err
	case !pair.Leaf.IsCA:
		return nil, errors.New("its certificate is not a CA's")
	case time.Now().After(pair.Leaf.NotAfter):
		return nil, fmt.Errorf("it expired at %s", pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	return &Authority{pair: pair}, nil
}

// CertificatePEM returns the certificate that consumers must trust.
func (a *Authority) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.pair.Leaf.Raw})
}

// Is reports whether a certificate is the CA's own.
func (a *Authority) Is(certificate *x509.Certificate) bool { return a.pair.Leaf.Equal(certificate) }

// Issue returns a certificate for the loopback names and for these DNS names and IP addresses.
// Refresh renews it before it expires. Its key never leaves memory.
func (a *Authority) Issue(names []string) (*Serving, error) {
	return a.issue(append([]string{"localhost", "127.0.0.1", "::1"}, names...))
}

// CertificateFor returns a certificate for just one DNS name or IP address. It keeps and renews each that it has
// made, so the caller must not let strangers choose the name.
func (a *Authority) CertificateFor(name string) (*tls.Certificate, error) {
	kept, found := a.byName.Load(name)
	if !found {
		issued, err := a.issue([]string{name})
		if err != nil {
			return nil, err
		}
		kept, _ = a.byName.LoadOrStore(name, issued)
	}
	serving := kept.(*Serving)
	if _, err := serving.Refresh(); err != nil && time.Now().After(serving.Leaf().NotAfter) {
		return nil, err
	}
	return serving.current.Load(), nil
}

func (a *Authority) issue(names []string) (*Serving, error) {
	template := x509.Certificate{
		Subject:     pkix.Name{CommonName: "watchproxy"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return newServing(func(current *tls.Certificate) (*tls.Certificate, error) {
		if current != nil && time.Until(current.Leaf.NotAfter) > renewBefore {
			return current, nil
		}
		if current != nil && current.Leaf.NotAfter.Equal(a.pair.Leaf.NotAfter) {
			return nil, fmt.Errorf("the generated CA expires at %s; replace it", a.pair.Leaf.NotAfter.Format(time.RFC3339))
		}
		renewed := template
		renewed.NotAfter = slices.MinFunc([]time.Time{time.Now().Add(servingLifetime), a.pair.Leaf.NotAfter}, time.Time.Compare)
		pair, err := sign(&renewed, &a.pair)
		if err != nil {
			return nil, fmt.Errorf("issue a serving certificate: %w", err)
		}
		return pair, nil
	})
}

// sign makes a key and its certificate. With no parent, the certificate signs itself.
func sign(template *x509.Certificate, parent *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	issuer, issuerKey := template, crypto.PrivateKey(key)
	if parent != nil {
		issuer, issuerKey = parent.Leaf, parent.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
