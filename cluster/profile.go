package cluster

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const impersonateUser = "Impersonate-User"

// profile is what a Spec says about trust and credentials.
type profile struct {
	insecure             bool
	ca, cert, key, token value
	basic                string // an Authorization header
	exec                 *execSpec
	oidc                 *oidcSpec
	impersonation        http.Header
	wrap                 transport.WrapperFunc
	userAgent, userName  string
}

func profileOf(config *rest.Config, userinfo *url.Userinfo) (*profile, error) {
	p := &profile{
		insecure:      config.Insecure,
		ca:            dataOrFile(config.CAData, config.CAFile),
		cert:          dataOrFile(config.CertData, config.CertFile),
		key:           dataOrFile(config.KeyData, config.KeyFile),
		token:         value{inline: config.BearerToken, file: config.BearerTokenFile},
		impersonation: impersonationOf(config.Impersonate),
		wrap:          config.WrapTransport,
		userAgent:     config.UserAgent,
	}
	if config.Username != "" {
		userinfo = url.UserPassword(config.Username, config.Password)
	}
	if userinfo != nil {
		password, _ := userinfo.Password()
		p.basic = "Basic " + base64.StdEncoding.EncodeToString([]byte(userinfo.Username()+":"+password))
	}
	if p.insecure && p.ca.isSet() {
		return nil, errors.New("it has both a certificate authority and insecure-skip-tls-verify")
	}
	var err error
	switch {
	case p.token.isSet() || p.basic != "":
		// As in kubectl, a credential that is written down wins over a plugin.
	case config.AuthProvider != nil:
		p.oidc, err = oidcSpecOf(config)
	case config.ExecProvider != nil && !p.cert.isSet():
		p.exec, err = execSpecOf(config)
	}
	return p, err
}

// impersonationOf has client-go write the headers, for it knows how to escape the keys of extras.
func impersonationOf(as rest.ImpersonationConfig) http.Header {
	if as.UserName == "" {
		return nil
	}
	var capture headerCapture
	impersonating := transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(as), &capture)
	_, _ = impersonating.RoundTrip(&http.Request{Header: http.Header{}}) //nolint:bodyclose // there is no response
	return capture.header
}

type headerCapture struct{ header http.Header }

func (c *headerCapture) RoundTrip(req *http.Request) (*http.Response, error) {
	c.header = req.Header
	return nil, errors.ErrUnsupported
}

// read returns the values as they are now. One that is unusable stays as in last, and is named in the error.
func (p *profile) read(last material) (material, error) {
	m := last
	if err := errors.Join(p.readCA(&m), p.readPair(&m), p.readToken(&m)); err != nil {
		return m, diagnosis.BadKubeconfig(err)
	}
	return m, nil
}

func (p *profile) readCA(m *material) error {
	ca, err := p.ca.read()
	ca = withoutAddedCAs(ca)
	if err != nil || !p.ca.isSet() || ca != "" && ca == m.ca {
		return err
	}
	if _, err := certutil.NewPoolFromBytes([]byte(ca)); err != nil {
		return fmt.Errorf("%s holds no valid PEM certificate", p.ca.describe("certificate-authority"))
	}
	m.ca = ca
	return nil
}

func (p *profile) readPair(m *material) error {
	cert, certErr := p.cert.read()
	key, keyErr := p.key.read()
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	if !p.cert.isSet() || cert != "" && cert == m.cert && key == m.key {
		return nil
	}
	if _, err := tls.X509KeyPair([]byte(cert), []byte(key)); err != nil {
		return fmt.Errorf("%s and %s are not a pair: %w",
			p.cert.describe("client-certificate"), p.key.describe("client-key"), err)
	}
	m.cert, m.key = cert, key
	return nil
}

func (p *profile) readToken(m *material) error {
	token, err := p.token.read()
	filed := p.token.file != "" && err == nil && strings.TrimSpace(token) != ""
	// As in kubectl, a token beside the file stands in for it, until the file has given one.
	if !filed && !m.tokenIsFromFile && p.token.inline != "" {
		token, err = p.token.inline, nil
	}
	if err != nil || !p.token.isSet() {
		return err
	}
	token = strings.TrimSpace(strings.TrimPrefix(token, "\ufeff"))
	if token == "" || !httpguts.ValidHeaderFieldValue(token) {
		return fmt.Errorf("%s is not one line of text", p.token.describe("token"))
	}
	m.token, m.tokenIsFromFile = token, filed
	return nil
}
