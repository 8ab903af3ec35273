package argocd

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
)

const checkTimeout = 15 * time.Second

// attacher plans the edits that lead through one proxy.
type attacher struct {
	proxy clustersecret.Proxy
	check bool
}

func (a attacher) plan(ctx context.Context, s *clustersecret.Secret, all []clustersecret.Secret) (edit, error) {
	access, err := clustersecret.ArgoCD.Access(s)
	if err != nil {
		return edit{}, err
	}
	if err := errors.Join(checkMovable(&access), checkUncontested(&access.Cluster, all)); err != nil {
		return edit{}, err
	}
	var e edit
	e.config, e.annotation, err = clustersecret.Attach(s, a.proxy)
	if err != nil || !a.check {
		return e, err
	}
	if access.User.Exec != nil {
		e.note = "checked without its plugin, which must print a token"
	}
	return e, a.try(ctx, &access)
}

func checkMovable(access *clustersecret.Access) error {
	user := &access.User
	hasCertificate, hasToken := len(user.ClientCertificateData) > 0, user.Token+user.Username != ""
	server, err := url.Parse(access.Cluster.Server)
	switch {
	case err != nil || server.Scheme != "https" || server.Hostname() == "":
		return errors.New("its server is not an https URL")
	case server.User != nil:
		return errors.New("its server's URL has a user in it, which the proxy refuses")
	case hasCertificate && (hasToken || user.Exec != nil):
		return errors.New("it has both a client certificate and another credential; keep one")
	case !hasCertificate && !hasToken && user.Exec == nil:
		return errors.New("it has no credential")
	case user.Exec != nil && user.Exec.ProvideClusterInfo:
		return errors.New("by provideClusterInfo, its plugin would be told the proxy's CA in place of the cluster's")
	}
	return nil
}

// checkUncontested finds what the proxy would refuse, for the sake of an attach that can't ask it.
func checkUncontested(c *clientcmdapi.Cluster, all []clustersecret.Secret) error {
	for i := range all {
		access, err := clustersecret.ArgoCD.Access(&all[i])
		other := &access.Cluster
		same := other.ProxyURL == c.ProxyURL && other.TLSServerName == c.TLSServerName &&
			other.InsecureSkipTLSVerify == c.InsecureSkipTLSVerify &&
			bytes.Equal(bytes.TrimSpace(other.CertificateAuthorityData), bytes.TrimSpace(c.CertificateAuthorityData))
		if err == nil && other.Server == c.Server && !same {
			return fmt.Errorf("%s has the same URL with another CA or proxy", &all[i])
		}
	}
	return nil
}

// try goes the way that Argo CD will. It runs no plugin: a Secret must not run code on the user's machine either.
func (a attacher) try(ctx context.Context, access *clustersecret.Access) error {
	proxyURL, err := url.Parse(a.proxy.URL)
	if err != nil {
		return err
	}
	user := &access.User
	through, err := cluster.ForConfig("", &rest.Config{
		Host: access.Cluster.Server, Proxy: http.ProxyURL(proxyURL),
		BearerToken: user.Token, Username: user.Username, Password: user.Password,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: a.proxy.ServerName, CAData: a.proxy.CA,
			CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
		},
	})
	if err != nil {
		return err
	}
	defer through.Close()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	response, err := through.AsProxy().RoundTrip(kube.NewGet(ctx, "/version", nil, "application/json"))
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "proxyconnect" {
		return fmt.Errorf("the proxy can't be reached from here (%w); if Argo CD can reach it, add --skip-check", dial.Err)
	}
	if err != nil && !fromTunnel(err) {
		return fmt.Errorf("the check through the proxy failed: %w; is --proxy-url its --connect-listen?", err)
	}
	if err != nil {
		return fmt.Errorf("the check through the proxy failed: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	code := response.StatusCode
	switch {
	case response.Header.Get(source.Header) == "":
		return errors.New("the check was not answered by a watchproxy")
	case code == http.StatusOK, user.Exec != nil && diagnosis.IsRefusal(code):
		return nil // the proxy asks for a credential only once it has found a cluster that it can use
	}
	return fmt.Errorf("the check through the proxy got %d: %w", code, diagnosis.FromResponse(response))
}

// fromTunnel reports whether an error may come from a URL that does take CONNECT. A refusal comes only as its text.
func fromTunnel(err error) bool {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "watchproxy ")
}
