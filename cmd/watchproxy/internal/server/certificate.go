package server

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/tls"
)

// certificate is what the API presents, and what a consumer on this host should trust.
type certificate struct {
	*tls.Serving
	ca func() ([]byte, error)
	// root is the CA that outlasts the certificate's renewals. It fails where ca makes do with the certificate itself.
	root func() ([]byte, error)
}

func openCertificate(o *config.Options, api *listener) (certificate, error) {
	switch {
	case (o.TLSCertFile == "") != (o.TLSKeyFile == ""):
		return certificate{}, errors.New("tls-cert-file and tls-private-key-file go together; give both")
	case o.TLSCertFile != "":
		return givenCertificate(o)
	case o.TLSCAFile != "":
		return certificate{}, errors.New("tls-ca-file names the CA of tls-cert-file; give both, or neither")
	}
	authority, err := statedir.Dir(o.StateDir).Authority()
	if err != nil {
		return certificate{}, err
	}
	names := slices.Clone(o.TLSSANs)
	if !api.ip.IsUnspecified() {
		names = append(names, api.host, api.ip.String())
	}
	serving, err := authority.Issue(names)
	ca := func() ([]byte, error) { return authority.CertificatePEM(), nil }
	return certificate{serving, ca, ca}, err
}

func givenCertificate(o *config.Options) (certificate, error) {
	serving, err := tls.Load(o.TLSCertFile, o.TLSKeyFile)
	if err != nil {
		return certificate{}, err
	}
	c := certificate{serving, func() ([]byte, error) {
		if o.TLSCAFile != "" {
			return clientconfig.ReadCA(o.TLSCAFile)
		}
		// With no CA to name, a consumer can still trust the certificate itself.
		return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: serving.Leaf().Raw}), nil
	}, func() ([]byte, error) { return rootOf(o) }}
	_, err = c.ca()
	return c, err
}

// rootOf looks where a Secret of type kubernetes.io/tls may have its CA, and takes only one that verifies the chain.
func rootOf(o *config.Options) ([]byte, error) {
	chain, err := cert.CertsFromFile(o.TLSCertFile)
	if err != nil {
		return nil, err
	}
	caFile := cmp.Or(o.TLSCAFile, filepath.Join(filepath.Dir(o.TLSCertFile), "ca.crt"))
	roots, _ := cert.CertsFromFile(caFile) // optional
	if last := chain[len(chain)-1]; roots == nil && bytes.Equal(last.RawIssuer, last.RawSubject) {
		roots = []*x509.Certificate{last}
	}
	trust := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for _, c := range roots {
		trust.Roots.AddCert(c)
	}
	for _, c := range chain[1:] {
		trust.Intermediates.AddCert(c)
	}
	if _, err := chain[0].Verify(trust); err != nil {
		if _, isUnknown := errors.AsType[x509.UnknownAuthorityError](err); !isUnknown {
			return nil, fmt.Errorf("the proxy's certificate can't be verified: %w", err)
		}
		return nil, fmt.Errorf("the proxy's certificate is from %q, and that CA is neither at the end of its chain nor in %s. "+
			"Add it to the certificate's Secret as ca.crt", chain[0].Issuer, caFile)
	}
	return cert.EncodeCertificates(roots...)
}

// localEndpoint is how a consumer on this host reaches the root of the API.
func (c certificate) localEndpoint(api *listener) (clientcmdapi.Cluster, error) {
	address := clientconfig.LocalAddress(api.Addr().String())
	ca, err := c.ca()
	endpoint := clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: ca}
	host, _, _ := net.SplitHostPort(address)
	switch leaf := c.Leaf(); {
	case leaf.VerifyHostname(host) == nil:
	case len(leaf.DNSNames) > 0:
		endpoint.TLSServerName = strings.Replace(leaf.DNSNames[0], "*", "watchproxy", 1)
	case len(leaf.IPAddresses) > 0:
		endpoint.TLSServerName = leaf.IPAddresses[0].String()
	}
	return endpoint, err
}
