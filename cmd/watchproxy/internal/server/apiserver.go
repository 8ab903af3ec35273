package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/internal/tunnel"
)

const (
	// maxConcurrentStreams lets a controller with hundreds of informers stay on one connection.
	maxConcurrentStreams = 1000
	// idleTimeout closes only connections with no open request. It outlasts client-go's own 90 s,
	// so that the client closes first, and never sends into a closing connection.
	idleTimeout = 2 * time.Minute
)

// newAPIServer has no read or write timeout, since either would end a watch. Requests end with ctx.
func newAPIServer(
	ctx context.Context,
	o *config.Options,
	handler http.Handler,
	tlsConfig *tls.Config,
	log zerolog.Logger,
) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!o.DisableHTTP2)
	return &http.Server{
		Protocols:         &protocols,
		Handler:           handler,
		TLSConfig:         tlsConfig,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       tunnel.ConnContext,
		ErrorLog:          logging.Standard(log),
		ReadHeaderTimeout: o.ReadHeaderTimeout,
		MaxHeaderBytes:    int(o.MaxHeaderBytes),
		IdleTimeout:       idleTimeout,
		// Pings find a peer that has stopped reading its socket, without the cost of a deadline on every write.
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxConcurrentStreams,
			SendPingTimeout:      o.DeadConnectionTimeout / 2,
			PingTimeout:          o.DeadConnectionTimeout / 2,
		},
	}
}
