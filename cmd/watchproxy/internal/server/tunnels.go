package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/coalesce"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/status"
)

// tlsConfig is that of the API. A client's certificate is not checked against any CA: the handshake proves that
// the client has its key, and the proxy then compares it with the one that it holds.
func (s *server) tlsConfig(askForCertificate bool) *tls.Config {
	config := s.certificate.Config()
	config.NextProtos = []string{"h2", "http/1.1"}
	if s.Options.DisableHTTP2 {
		config.NextProtos = []string{"http/1.1"}
	}
	// Small first records help a browser to paint sooner. Here they only add system calls.
	config.DynamicRecordSizingDisabled = true
	if askForCertificate {
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// openTunnels does nothing without --connect-listen. The API's server serves the tunnels whose TLS ends here, so they
// have its limits, and drain with it.
func (s *server) openTunnels() error {
	connect, o := s.listeners.connect, s.Options
	if connect == nil {
		return nil
	}
	fromEnvironment := utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	through, _ := fromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: "any.invalid"}})
	if through != nil && connect.isAt(through.String()) {
		return fmt.Errorf("HTTPS_PROXY is this proxy's own address, %s; set it only for the proxy's clients", connect.Addr())
	}
	var err error
	if s.attachments, err = s.newAttachments(); err != nil {
		return err
	}
	s.tunnels = tunnel.NewListener(tunnel.Options{
		Addr: connect.Addr(), Clusters: s.attachments, TLS: s.tlsConfig(true), HandshakeTimeout: o.ReadHeaderTimeout,
		Wrap: coalesce.Conn, Proxy: fromEnvironment, Log: s.Log,
	})
	s.attachments.publish(s.clusters.Entries())
	return s.writePodTrust()
}

// newConnectServer returns the server of CONNECT requests. The tunnels that it relays end with ctx.
func (s *server) newConnectServer(ctx context.Context) *http.Server {
	connect := &http.Server{
		Handler:           s.tunnels,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: s.Options.ReadHeaderTimeout,
		MaxHeaderBytes:    int(s.Options.MaxHeaderBytes),
		ReadTimeout:       s.Options.ReadHeaderTimeout, // it does not outlast the CONNECT
		ErrorLog:          logging.Standard(s.Log),
	}
	connect.SetKeepAlivesEnabled(false)
	return connect
}

// passedThrough is nil for a cluster whose tunnels are served.
func (s *server) passedThrough(name string) *status.PassedThrough {
	if s.tunnels == nil {
		return nil
	}
	passed, secret := s.tunnels.PassedThrough(name), s.attachments.now.Load().secrets[name]
	if passed != nil && passed.Reason == status.PassNotAttached && s.keeper != nil && s.keeper.HasGivenUp(secret) {
		passed.Reason = status.PassOwnerUndoes
		passed.Detail = "its Secret's owner keeps taking the proxy's CA out. Put what `watchproxy " +
			secret.Format.Command + " attach --output yaml` prints into the owner's source"
	}
	return passed
}
