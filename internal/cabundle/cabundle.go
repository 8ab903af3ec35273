// Package cabundle adds a proxy's CA to a cluster's PEM bundle, and finds it there again.
//
// Each added certificate follows a comment, which PEM readers pass over. So the bundle itself says what was added,
// and whoever replaces the bundle replaces that record with it. The form is stored in users' clusters.
package cabundle

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"
)

// AuthorityName begins the name of each CA that was made only to be added. It tells such a CA even in a bundle that
// some tool has rewritten without comments.
const AuthorityName = "watchproxy tunnel CA"

const comment = "\n# Added by watchproxy\n"

var certificateBlock = regexp.MustCompile(`-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----\n?`)

// Add returns the bundle's own part, and then the certificates of ca in place of any that were added before.
func Add(bundle, ca []byte) []byte {
	own, _ := Split(bundle)
	certificates, _ := cert.ParseCertsPEM(ca) // it fails only for none
	for _, c := range certificates {
		block := pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: c.Raw})
		own = slices.Concat(own, []byte(comment), block)
	}
	return own
}

// Split returns the bundle byte for byte as it was before Add, and the certificates that were added.
func Split(bundle []byte) (own []byte, added []*x509.Certificate) {
	next := 0
	for _, at := range certificateBlock.FindAllIndex(bundle, -1) {
		before, hasComment := bytes.CutSuffix(bundle[next:at[0]], []byte(comment))
		parsed, err := cert.ParseCertsPEM(bundle[at[0]:at[1]])
		if err == nil && (hasComment || strings.HasPrefix(parsed[0].Subject.CommonName, AuthorityName)) {
			own, added, next = appendLines(own, before), append(added, parsed[0]), at[1]
		}
	}
	return appendLines(own, bundle[next:]), added
}

// appendLines keeps what somebody has appended after our certificate from joining an unended line before it.
func appendLines(text, more []byte) []byte {
	if len(text) > 0 && len(more) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	return append(text, more...)
}

// Certificates returns a bundle's certificates in a form that is the same however the bundle is written.
func Certificates(bundle []byte) []string {
	certificates, _ := cert.ParseCertsPEM(bundle) // it fails only for no bundle
	var raw []string
	for _, certificate := range certificates {
		raw = append(raw, string(certificate.Raw))
	}
	slices.Sort(raw)
	return slices.Compact(raw)
}

// Equal reports whether two bundles have the same certificates.
func Equal(a, b []byte) bool {
	return bytes.Equal(a, b) || slices.Equal(Certificates(a), Certificates(b))
}
