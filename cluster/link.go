package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/cabundle"
	"github.com/watchproxy/watchproxy/internal/mark"
)

// link is everything that a request needs, worked out ahead. It never changes; it is replaced.
type link struct {
	profile  *profile
	material material
	plugin   *plugin

	// The connections of asProxy have the proxy's client certificate, and those of noCredential never do.
	asProxy, noCredential *pool
	// wrapped is asProxy, inside the profile's WrapTransport if there is one.
	wrapped       http.RoundTripper
	authorization []string
	leaf          *x509.Certificate
	formerLeaves  []*x509.Certificate
	authorities   []string
	// trust is the part of the cluster's mark that its CAs make. It is empty if it has none of its own.
	trust string
	// formerAuthorization is the one that was in use until replaced.
	formerAuthorization []string
	replaced            time.Time
}

// connect completes a link. It takes over the connections of old, which may be nil, unless they
// were made with other TLS material.
func (l *link) connect(d *dialer, old *link) {
	m := l.material
	l.authorities = cabundle.Certificates([]byte(m.ca))
	if l.authorities != nil {
		// Clusters behind one gateway share its CA, and differ by path.
		l.trust = mark.Hash(append([]string{d.endpoint.url.Path, d.endpoint.query}, l.authorities...)...)
	}
	if m.token != "" {
		l.authorization = []string{"Bearer " + m.token}
	} else if l.profile.basic != "" {
		l.authorization = []string{l.profile.basic}
	}
	if old != nil {
		l.formerAuthorization, l.replaced = old.formerAuthorization, old.replaced
		if !slices.Equal(old.authorization, l.authorization) {
			l.formerAuthorization, l.replaced = old.authorization, time.Now()
		}
	}
	if old != nil && old.material.ca == m.ca && old.profile.insecure == l.profile.insecure {
		l.noCredential = old.noCredential
		if old.material.cert == m.cert {
			l.asProxy, l.leaf = old.asProxy, old.leaf
		}
	}
	if l.noCredential == nil {
		l.noCredential = newPool(d, l.tlsConfig(d.endpoint.serverName))
	}
	if l.asProxy == nil {
		config := l.tlsConfig(d.endpoint.serverName)
		pair, err := tls.X509KeyPair([]byte(m.cert), []byte(m.key))
		if err == nil { // it fails only for no certificate
			// Unlike Certificates, this is sent whichever CAs the server says that it accepts.
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return &pair, nil
			}
			l.leaf = pair.Leaf
		}
		l.asProxy = newPool(d, config)
	}
	l.formerLeaves = old.leavesBefore(l.leaf)
	l.wrap()
}

func (l *link) wrap() {
	l.wrapped = l.asProxy
	if l.profile.wrap != nil {
		l.wrapped = l.profile.wrap(l.asProxy)
	}
}

func (l *link) tlsConfig(serverName string) *tls.Config {
	//nolint:gosec // skips verification only where the kubeconfig says so
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: serverName, InsecureSkipVerify: l.profile.insecure}
	if l.material.ca != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(l.material.ca))
	}
	return config
}

func (l *link) hasCredential() bool {
	return l.plugin != nil || l.authorization != nil || l.leaf != nil || l.profile.wrap != nil
}

func (l *link) identity() string {
	p := l.profile
	var words string
	switch {
	case p.exec != nil:
		words = fmt.Sprintf("the proxy's credential from exec plugin %q", p.exec.command)
	case p.oidc != nil:
		words = fmt.Sprintf("the proxy's OIDC token for client %q", p.oidc.config["client-id"])
	case l.leaf != nil:
		words = fmt.Sprintf("the proxy's client certificate for %q", l.leaf.Subject.CommonName)
		// The API server answers an expired certificate with a bare 401.
		if time.Now().After(l.leaf.NotAfter) {
			words += " (expired at " + l.leaf.NotAfter.UTC().Format(time.RFC3339) + ")"
		}
	case p.token.file != "":
		words = "the proxy's token in " + p.token.file
	case l.authorization != nil && p.userName != "":
		words = fmt.Sprintf("the proxy's kubeconfig user %q", p.userName)
	case l.authorization != nil:
		words = "the proxy's credential"
	case p.wrap != nil:
		words = "the proxy's credential from WrapTransport"
	default:
		words = "the proxy with no credential"
	}
	if user := p.impersonation.Get(impersonateUser); user != "" {
		words += fmt.Sprintf(" acting as %q", user)
	}
	return words
}
