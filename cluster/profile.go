package cluster

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// endpoint is all that decides which server answers: a gateway may route by TLS name,
// and one private address may be another cluster behind each forward proxy.
type endpoint struct {
	url        url.URL // no userinfo, query or trailing slash
	proxy      *url.URL
	serverName string
	http1Only  bool
	// dial is nil for TCP. Functions can't be compared, so an endpoint that has one equals no other.
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// profile is what an entry says about trust and credentials.
type profile struct {
	insecure             bool
	ca, cert, key, token value
	basic                string // an Authorization header
	exec                 *execSpec
	impersonation        http.Header
	wrap                 transport.WrapperFunc
	userAgent, userName  string
}

// value is given in the kubeconfig itself or in a file, which may change.
type value struct{ inline, file string }

// material is a profile's values at one time. Every part of it has been found usable.
type material struct{ ca, cert, key, token string }

func (e Entry) parse() (endpoint, *profile, error) {
	if e.Err != nil {
		return endpoint{}, nil, e.Err
	}
	if err := checkSupported(e.Config); err != nil {
		return endpoint{}, nil, err
	}
	server, userinfo, err := endpointOf(e.Config)
	if err != nil {
		return endpoint{}, nil, unusable(err)
	}
	p, err := profileOf(e.Config, userinfo)
	if err != nil {
		return endpoint{}, nil, unusable(err)
	}
	p.userName = e.UserName
	return server, p, nil
}

func endpointOf(config *rest.Config) (endpoint, *url.Userinfo, error) {
	u, _, err := rest.DefaultServerUrlFor(config)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return endpoint{}, nil, fmt.Errorf("server %q is not a URL such as https://host:6443", config.Host)
	}
	e := endpoint{serverName: config.ServerName, dial: config.Dial}
	e.http1Only = len(config.NextProtos) > 0 && !slices.Contains(config.NextProtos, "h2")
	e.url = url.URL{Scheme: u.Scheme, Host: u.Host, RawPath: strings.TrimRight(u.EscapedPath(), "/")}
	e.url.Path, _ = url.PathUnescape(e.url.RawPath) // EscapedPath is always valid
	proxy := config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	e.proxy, err = proxy(&http.Request{URL: &e.url})
	return e, u.User, err
}

func profileOf(config *rest.Config, userinfo *url.Userinfo) (*profile, error) {
	p := &profile{
		insecure:      config.Insecure,
		ca:            dataOrFile(config.CAData, config.CAFile),
		cert:          dataOrFile(config.CertData, config.CertFile),
		key:           dataOrFile(config.KeyData, config.KeyFile),
		token:         value{inline: config.BearerToken},
		impersonation: impersonationOf(config.Impersonate),
		wrap:          config.WrapTransport,
		userAgent:     config.UserAgent,
	}
	if config.BearerTokenFile != "" {
		p.token = value{file: config.BearerTokenFile}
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
	// As in kubectl, a credential that is written down wins over a plugin.
	if p.token.isSet() || p.cert.isSet() || p.basic != "" {
		return p, nil
	}
	if config.AuthProvider != nil {
		return nil, fmt.Errorf("auth-provider %q is not supported: use an exec plugin or a token", config.AuthProvider.Name)
	}
	var err error
	if config.ExecProvider != nil {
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
	//nolint:bodyclose // there is no response
	_, _ = transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(as), &capture).RoundTrip(&http.Request{Header: http.Header{}})
	return capture.header
}

type headerCapture struct{ header http.Header }

func (c *headerCapture) RoundTrip(req *http.Request) (*http.Response, error) {
	c.header = req.Header
	return nil, errors.ErrUnsupported
}

func dataOrFile(data []byte, file string) value {
	if len(data) > 0 {
		return value{inline: string(data)}
	}
	return value{file: file}
}

func (v value) isSet() bool { return v != value{} }

func (v value) read() (string, error) {
	if v.file == "" {
		return v.inline, nil
	}
	data, err := os.ReadFile(v.file)
	return string(data), err
}

func (v value) describe(what string) string {
	if v.file == "" {
		return "the " + what
	}
	return "the " + what + " file " + v.file
}

// read returns the values as they are now. One that is unusable stays as in last, and is named in the error.
func (p *profile) read(last material) (material, error) {
	m := last
	if err := errors.Join(p.readCA(&m), p.readPair(&m), p.readToken(&m)); err != nil {
		return m, unusable(err)
	}
	return m, nil
}

func (p *profile) readCA(m *material) error {
	ca, err := p.ca.read()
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
	if err := errors.Join(certErr, keyErr); err != nil || !p.cert.isSet() || cert != "" && cert == m.cert && key == m.key {
		return err
	}
	if _, err := tls.X509KeyPair([]byte(cert), []byte(key)); err != nil {
		return fmt.Errorf("%s and %s are not a pair: %w", p.cert.describe("client-certificate"), p.key.describe("client-key"), err)
	}
	m.cert, m.key = cert, key
	return nil
}

func (p *profile) readToken(m *material) error {
	token, err := p.token.read()
	if err != nil || !p.token.isSet() {
		return err
	}
	token = strings.TrimSpace(strings.TrimPrefix(token, "\ufeff"))
	if token == "" || !httpguts.ValidHeaderFieldValue(token) {
		return fmt.Errorf("%s is not one line of text", p.token.describe("token"))
	}
	m.token = token
	return nil
}

// unusable marks an error as the fault of a kubeconfig, or of a file that it names.
func unusable(err error) error {
	return &diagnosis.Problem{
		Kind:  diagnosis.Kubeconfig,
		Cause: withoutPasswords(strings.ReplaceAll(err.Error(), "\n", "; ")),
		Cure:  "Mend the kubeconfig or the file that it names; watchproxy reads them again with no restart.",
	}
}
