package cluster

import (
	"crypto/ed25519"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/cabundle"
)

func TestAnAddedCAIsNotTrustedAndChangesNeitherMarkNorRoute(t *testing.T) {
	newCA := func() []byte {
		_, key, _ := ed25519.GenerateKey(nil)
		ca, _ := cert.NewSelfSignedCACert(cert.Config{CommonName: "ca"}, key)
		text, _ := cert.EncodeCertificates(ca)
		return text
	}
	open := func(ca []byte) (*Cluster, error) {
		return ForConfig("a", &rest.Config{Host: "https://a.test", TLSClientConfig: rest.TLSClientConfig{CAData: ca}})
	}
	own := newCA()
	direct, _ := open(own)
	defer direct.Close()
	attached, err := open(cabundle.Add(own, newCA()))
	if err != nil {
		t.Fatal(err)
	}
	defer attached.Close()
	roots := func(c *Cluster) *link { return c.credentials.link.Load() }
	if !roots(attached).tlsConfig("").RootCAs.Equal(roots(direct).tlsConfig("").RootCAs) {
		t.Error("the added CA is trusted")
	}
	if attached.mark() != direct.mark() || !attached.SameRoute(direct) {
		t.Errorf("the marks are %s and %s, or the routes differ", attached.mark(), direct.mark())
	}
	if _, err := open(cabundle.Add(nil, newCA())); err == nil {
		t.Error("a bundle with no CA of the cluster's own passed")
	}
}
