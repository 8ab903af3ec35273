package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// link is everything that a request needs, worked out ahead. It never changes; it is replaced.
type link struct {
	profile  *profile
	material material
	plugin   *plugin

	own, bare *pool
	// wrapped is own, inside the profile's WrapTransport if there is one.
	wrapped       http.RoundTripper
	authorization []string
	leaf          *x509.Certificate
}

// installLocked replaces the link. Connections outlive it unless they were made with other TLS material.
func (c *Cluster) installLocked(p *profile, plugin *plugin, m material) *link {
	next := &link{profile: p, plugin: plugin, material: m}
	if m.token != "" {
		next.authorization = []string{"Bearer " + m.token}
	} else if p.basic != "" {
		next.authorization = []string{p.basic}
	}
	old := c.link.Load()
	if old != nil && old.material.ca == m.ca && old.profile.insecure == p.insecure {
		next.bare = old.bare
		if old.material.cert == m.cert {
			next.own, next.leaf = old.own, old.leaf
		}
	}
	if next.bare == nil {
		next.bare = c.newPool(c.tlsConfig(next))
	}
	if next.own == nil {
		config := c.tlsConfig(next)
		if pair, err := tls.X509KeyPair([]byte(m.cert), []byte(m.key)); err == nil { // it fails only for no certificate
			// Unlike Certificates, this is sent whichever CAs the server says that it accepts.
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
			next.leaf = pair.Leaf
		}
		next.own = c.newPool(config)
	}
	next.wrapped = next.own
	if p.wrap != nil {
		next.wrapped = p.wrap(next.own)
	}
	c.link.Store(next)
	if old != nil {
		old.own.retireFor(next.own)
		old.bare.retireFor(next.bare)
	}
	return next
}

func (c *Cluster) tlsConfig(l *link) *tls.Config {
	//nolint:gosec // skips verification only where the kubeconfig says so
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.endpoint.serverName, InsecureSkipVerify: l.profile.insecure}
	if l.material.ca != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(l.material.ca))
	}
	return config
}

// current returns the link. One request in each ReloadInterval reads the files on its way.
func (c *Cluster) current() *link {
	now, read := int64(time.Since(c.created)), c.filesRead.Load()
	if now-read < int64(c.options.ReloadInterval) || !c.filesRead.CompareAndSwap(read, now) {
		return c.link.Load()
	}
	return c.reread()
}

func (c *Cluster) reread() *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.link.Load()
	m, err := l.profile.read(l.material)
	if err != nil {
		c.fileFault.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: c.name}, unusable(fmt.Errorf("%w; its last good content stays in use", err))))
	} else {
		c.fileFault.Heal()
	}
	if m == l.material {
		return l
	}
	return c.installLocked(l.profile, l.plugin, m)
}

// login returns l or, where a plugin has a newer credential, a link that carries it.
func (c *Cluster) login(ctx context.Context, l *link) (*link, error) {
	for l.plugin != nil {
		issued, err := l.plugin.credential(ctx)
		if err != nil {
			return nil, err
		}
		if issued.ca = l.material.ca; issued == l.material {
			break
		}
		c.mu.Lock()
		if c.link.Load() == l {
			c.installLocked(l.profile, l.plugin, issued)
		}
		l = c.link.Load()
		c.mu.Unlock()
	}
	return l, nil
}

// relogin is called when the cluster rejected the credential of l. It returns a link with another, or nil.
func (c *Cluster) relogin(ctx context.Context, l *link) *link {
	if l.plugin != nil {
		l.plugin.reject(l.material)
	}
	next, err := c.login(ctx, c.reread())
	if err != nil || next.material == l.material {
		return nil
	}
	return next
}

func (l *link) identity() string {
	p := l.profile
	var words string
	switch {
	case p.exec != nil:
		words = fmt.Sprintf("the proxy's credential from exec plugin %q", p.exec.command)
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
