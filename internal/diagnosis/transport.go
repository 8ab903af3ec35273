package diagnosis

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

// ofTransport explains a request that got no answer.
func ofTransport(err error) Problem {
	p, ok := ofHandshake(err)
	if !ok {
		p = ofNetwork(err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "proxyconnect" || strings.HasPrefix(op.Op, "socks")) {
		p.Cause = "on the way through the forward proxy, " + p.Cause
		p.Cure = "Check proxy-url in the kubeconfig, or HTTPS_PROXY, and that the forward proxy is running."
	}
	return p
}

func ofHandshake(err error) (Problem, bool) {
	if name, ok := errors.AsType[x509.HostnameError](err); ok {
		return problem(WrongName,
			fmt.Sprintf("the server's certificate is not for %q but for %s", name.Host, namesOf(name.Certificate)),
			"Use one of those names in the kubeconfig's server or tls-server-name, or add this one to the certificate."), true
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return problem(ExpiredCertificate, validityOf(invalid.Cert),
			"Renew the certificate, or correct the clock of the machine that runs watchproxy."), true
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause := fmt.Sprintf("the server's certificate is not signed by a CA that the kubeconfig trusts (%v)", unverified.Err)
		return problem(UnknownCA, cause, "Put the cluster's current CA in the kubeconfig's certificate-authority or certificate-authority-data."), true
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return problem(Connection, "the server does not speak TLS", "Check the scheme and port of the kubeconfig's server."), true
	}
	// crypto/tls has no exported type for an alert from the peer.
	if text := err.Error(); strings.Contains(text, "remote error: tls:") && strings.Contains(text, "certificate") {
		return problem(Credential, "the server wants a client certificate that it trusts ("+text+")", renewCredential), true
	}
	return Problem{}, false
}

func ofNetwork(err error) Problem {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return problem(DNS, fmt.Sprintf("the name %q does not resolve (%s)", lookup.Name, lookup.Err),
			"Check the host in the kubeconfig's server, and DNS where watchproxy runs.")
	}
	text := err.Error()
	netErr, isNet := errors.AsType[net.Error](err)
	switch {
	// The text serves where the error number is lost (SOCKS) or differs (Windows).
	case strings.Contains(text, "connection refused"), strings.Contains(text, "actively refused"):
		return problem(Refused, "the connection was refused ("+text+")",
			"Check that the API server is running, and the port in the kubeconfig's server.")
	case errors.Is(err, context.DeadlineExceeded), isNet && netErr.Timeout(), strings.Contains(text, "client connection lost"):
		return problem(Timeout, "the server did not answer in time ("+text+")",
			"Check the API server's load, and the firewalls, VPN and load balancers on the way to it.")
	case isNet, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), strings.Contains(text, "http2:"), strings.HasPrefix(text, "stream error:"):
		return problem(Connection, "the connection failed ("+text+")",
			"If this lasts, check the API server and the routes and load balancers on the way to it.")
	}
	return problem(Other, text, "If this lasts, run `watchproxy doctor`.")
}

func namesOf(cert *x509.Certificate) string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	if len(names) == 0 {
		return "no name at all"
	}
	return strings.Join(names, ", ")
}

func validityOf(cert *x509.Certificate) string {
	if time.Now().Before(cert.NotBefore) {
		return fmt.Sprintf("the server's certificate %q is not valid until %s", cert.Subject.CommonName, cert.NotBefore.UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("the server's certificate %q expired at %s", cert.Subject.CommonName, cert.NotAfter.UTC().Format(time.RFC3339))
}

func problem(kind Kind, cause, cure string) Problem {
	return Problem{Kind: kind, Cause: cause, Cure: cure}
}
