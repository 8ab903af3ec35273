package server

import (
	"crypto/tls"
	"net/http"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/internal/tunnel"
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

// newConnectServer returns the server of CONNECT requests, and the listener that yields their tunnels.
// The API's server serves those, so they have its limits, and drain with it.
func (s *server) newConnectServer() (*http.Server, *tunnel.Listener) {
	tunnels := tunnel.NewListener(s.listeners.connect.Addr(), s.tlsConfig(true), s.proxy.CheckTunnel)
	connect := &http.Server{
		Handler:           tunnels,
		ReadHeaderTimeout: s.Options.ReadHeaderTimeout,
		MaxHeaderBytes:    int(s.Options.MaxHeaderBytes),
		ReadTimeout:       s.Options.ReadHeaderTimeout, // it does not outlast the CONNECT
		ErrorLog:          logging.Standard(s.Log),
	}
	connect.SetKeepAlivesEnabled(false)
	return connect, tunnels
}
