// Package tls keeps a serving certificate current: one that a generated CA signs, or one from files.
package tls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Serving is a certificate that can change while it is served. It is safe for concurrent use.
type Serving struct {
	// next returns what to serve from now on, which is current itself if nothing changed.
	next    func(current *tls.Certificate) (*tls.Certificate, error)
	current atomic.Pointer[tls.Certificate]
}

func newServing(next func(current *tls.Certificate) (*tls.Certificate, error)) (*Serving, error) {
	s := &Serving{next: next}
	if _, err := s.Refresh(); err != nil {
		return nil, err
	}
	return s, nil
}

// Load reads a certificate chain and its key from PEM files. Refresh reads them again.
func Load(certFile, keyFile string) (*Serving, error) {
	return newServing(func(current *tls.Certificate) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("serving certificate %s with key %s: %w", certFile, keyFile, err)
		}
		if current != nil && slices.EqualFunc(current.Certificate, pair.Certificate, bytes.Equal) {
			return current, nil
		}
		return &pair, nil
	})
}

// Refresh renews or reloads the certificate if that is due; call it at intervals.
// After an error the last good certificate is still served.
func (s *Serving) Refresh() (changed bool, err error) {
	next, err := s.next(s.current.Load())
	if err != nil {
		return false, err
	}
	return s.current.Swap(next) != next, nil
}

// Leaf returns the certificate that is served now, for its names and its expiry.
func (s *Serving) Leaf() *x509.Certificate { return s.current.Load().Leaf }

// Check says why consumers would refuse the certificate: it is out of date, or is for none of the hosts, if any are given.
func (s *Serving) Check(hosts []string) error {
	leaf, now := s.Leaf(), time.Now()
	if now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return fmt.Errorf("the serving certificate is valid only from %s to %s: renew it",
			leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	if len(hosts) == 0 || slices.ContainsFunc(hosts, func(host string) bool { return leaf.VerifyHostname(host) == nil }) {
		return nil
	}
	names := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	return fmt.Errorf("the serving certificate is for %q, and consumers use %q: give it one of those names, "+
		"or name theirs in tls-host (the chart's tls.hosts)", names, hosts)
}

// Config returns a server configuration that always presents the current certificate.
func (s *Serving) Config() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		// Small first records suit a web page. Here they would split each event into several writes.
		DynamicRecordSizingDisabled: true,
		GetCertificate:              func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.current.Load(), nil },
	}
}
