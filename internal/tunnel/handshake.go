package tunnel

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

var errPass = errors.New("the tunnel is to be relayed")

// open reads a client's TLS hello, and follows the plan for it. It returns nil unless the TLS ends here.
func (l *Listener) open(ctx context.Context, client *prefixed, to target, table *Table) net.Conn {
	under := &recorder{Conn: l.options.Wrap(client), isRecording: true}
	versions := table.versions(to.address)
	var p plan
	choose := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		to.serverName = strings.ToLower(hello.ServerName)
		own, err := l.options.TLS.GetCertificate(hello)
		if err != nil {
			return nil, err
		}
		p = table.plan(to, to.serverName != "" && own.Leaf.VerifyHostname(to.serverName) == nil)
		config := l.configFor(p)
		if config == nil || p.canPass && l.setbacks.hold(to, versions) {
			return nil, errPass
		}
		under.stopRecording()
		return config, nil
	}
	secured := tls.Server(under, &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: choose})

	_ = client.SetDeadline(time.Now().Add(l.options.HandshakeTimeout)) // if this fails, so does the handshake
	err := secured.HandshakeContext(ctx)
	_ = client.SetDeadline(time.Time{})
	switch {
	case err == nil:
		under.tunnel = &Tunnel{listener: l, to: to, versions: versions, standsIn: p.standsIn}
		return secured
	case errors.Is(err, errPass):
		defer l.relayed.add(p.reached)()
		hello, rest := cutHandshake(under.recorded)
		client.first = slices.Concat(rest, client.first)
		l.relayCluster(ctx, client, hello, to, table)
	case p.ends && isRefusal(err):
		l.options.Log.Warn().Stringer("client", to.client).Str("address", to.address).Err(err).
			Bool("passedThrough", p.canPass).Msg("a client refused the proxy's certificate")
		if p.canPass {
			l.setbacks.add(to, versions)
		}
	}
	return nil
}

// cutHandshake parts the TLS records of a hello from what was read beyond them.
func cutHandshake(read []byte) (hello, rest []byte) {
	const headerBytes = 5
	end := 0
	for len(read) >= end+headerBytes && read[end] == recordHandshake {
		end = min(len(read), end+headerBytes+int(binary.BigEndian.Uint16(read[end+3:])))
	}
	return read[:end], read[end:]
}

// configFor returns nil for a tunnel whose TLS can't end here.
func (l *Listener) configFor(p plan) *tls.Config {
	if !p.ends {
		return nil
	}
	config := l.options.TLS.Clone()
	config.SessionTicketsDisabled = true // their keys would be this connection's alone
	if p.issuer != nil {
		certificate, err := p.issuer.CertificateFor(p.name)
		if err != nil {
			l.options.Log.Warn().Str("name", p.name).Err(err).Msg("no certificate can be made, so its tunnel is passed through")
			return nil
		}
		config.GetCertificate, config.Certificates = nil, []tls.Certificate{*certificate}
	}
	return config
}

// isRefusal tells a client that sent an alert, which may not be readable, from one that only went away.
func isRefusal(err error) bool {
	for _, gone := range []error{
		io.EOF, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, context.Canceled, syscall.ECONNRESET, syscall.EPIPE,
	} {
		if errors.Is(err, gone) {
			return false
		}
	}
	return true
}

// recorder is a tunnel under its TLS. Until the plan is known it keeps what is read, for a relay to send on, and
// writes nothing.
type recorder struct {
	net.Conn
	isRecording bool
	recorded    []byte
	tunnel      *Tunnel
}

func (r *recorder) NetConn() net.Conn { return r.Conn }

func (r *recorder) stopRecording() { r.isRecording, r.recorded = false, nil }

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if r.isRecording {
		r.recorded = append(r.recorded, p[:n]...)
	}
	return n, err
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.isRecording {
		return len(p), nil
	}
	return r.Conn.Write(p)
}
