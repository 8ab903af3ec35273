package attach

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/tunnel"
)

const checkTimeout = 15 * time.Second

func tagged(proxyURL *url.URL, s *clustersecret.Secret) *url.URL {
	u := *proxyURL
	u.User = url.User(clustersecret.TagOf(s))
	return &u
}

// ask fails unless the proxy takes a CONNECT for the cluster. It reports whether the proxy follows the Secret.
func ask(ctx context.Context, proxyURL *url.URL, s *clustersecret.Secret, access *clustersecret.Access) (bool, error) {
	server, err := url.Parse(access.Cluster.Server)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	follows, err := tunnel.Ask(ctx, tunnel.AddressOf(server), tagged(proxyURL, s))
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return follows, nil
	case dial != nil && dial.Op == "dial":
		return false, fmt.Errorf("the proxy can't be reached from here (%w); if Argo CD can reach it, add --skip-check", dial.Err)
	case strings.Contains(err.Error(), "watchproxy "):
		return false, fmt.Errorf("the check through the proxy failed: %w", err)
	}
	return false, fmt.Errorf("the check through the proxy failed: %w; is --proxy-url its --connect-listen?", err)
}

// try goes the way that Argo CD will. A proxy that follows the Secret passes that through, until it is attached.
// It runs no plugin: a Secret must not run code on the user's machine either.
func try(ctx context.Context, proxy clustersecret.Proxy, s *clustersecret.Secret, access *clustersecret.Access) error {
	proxyURL, err := url.Parse(proxy.URL)
	if err != nil {
		return err
	}
	user, own := &access.User, &access.Cluster
	trust := rest.TLSClientConfig{
		ServerName: own.TLSServerName, Insecure: own.InsecureSkipTLSVerify,
		CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}
	if proxy.ServerName != "" {
		trust.ServerName, trust.Insecure = proxy.ServerName, false
	} else {
		proxyURL = tagged(proxyURL, s)
	}
	config := &rest.Config{
		Host: own.Server, Proxy: http.ProxyURL(proxyURL), TLSClientConfig: trust,
		BearerToken: user.Token, Username: user.Username, Password: user.Password,
	}
	transport, err := transportFor(config, own.CertificateAuthorityData, proxy.CA)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, versionURL(own.Server), nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the check through the proxy failed: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	code, isPassed := response.StatusCode, response.Header.Get(source.Header) == ""
	switch {
	case isPassed && proxy.ServerName != "":
		return errors.New("the check was not answered by a watchproxy")
	case code == http.StatusOK, user.Exec != nil && diagnosis.IsRefusal(code):
		return nil // the proxy asks for a credential only once it has found a cluster that it can use
	case isPassed && (code == http.StatusForbidden || code == http.StatusNotFound):
		return nil // a bare API, for which the shim will answer
	}
	return fmt.Errorf("the check through the proxy got %d: %w", code, diagnosis.FromResponse(response))
}

func versionURL(server string) string {
	withoutQuery, _, _ := strings.Cut(server, "?")
	return strings.TrimRight(withoutQuery, "/") + "/version"
}

// transportFor trusts the proxy beside the cluster, which a cluster.Cluster never would.
func transportFor(config *rest.Config, ownCA, proxyCA []byte) (http.RoundTripper, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	if tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	tlsConfig.RootCAs = x509.NewCertPool()
	if system, err := x509.SystemCertPool(); len(ownCA) == 0 && err == nil {
		tlsConfig.RootCAs = system
	}
	tlsConfig.RootCAs.AppendCertsFromPEM(ownCA)
	tlsConfig.RootCAs.AppendCertsFromPEM(proxyCA)
	transport := &http.Transport{Proxy: config.Proxy, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	return rest.HTTPWrappersForConfig(config, transport)
}
