package cabundle

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"testing"

	"k8s.io/client-go/util/cert"
)

func newCA(t *testing.T, name string) []byte {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(nil)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: name}, key)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := cert.EncodeCertificates(ca)
	return text
}

func TestSplitUndoesAdd(t *testing.T) {
	cluster, ours, former := newCA(t, "kubernetes"), newCA(t, "corporate"), newCA(t, "former")
	for _, bundle := range [][]byte{
		nil, cluster, bytes.TrimSpace(cluster), slices.Concat([]byte("# a\n"), cluster, ours, []byte("\n\n")),
	} {
		before, _ := cert.ParseCertsPEM(bundle)
		both := Add(Add(bundle, slices.Concat(former, former)), ours)
		if all, err := cert.ParseCertsPEM(both); err != nil || len(all) != len(before)+1 {
			t.Errorf("a client reads %d certificates (%v) in:\n%s", len(all), err, both)
		}
		own, added := Split(both)
		if !bytes.Equal(own, bundle) || len(added) != 1 || added[0].Subject.CommonName != "corporate" {
			t.Errorf("got %d added, and\n%q\nwant\n%q", len(added), own, bundle)
		}
	}
}

func TestSplitKeepsWhatAnOwnerHasAppended(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	own, _ := Split(append(Add(bytes.TrimSpace(old), newCA(t, "ours")), next...))
	if !bytes.Equal(own, slices.Concat(old, next)) {
		t.Errorf("got:\n%s", own)
	}
}

func TestOurOwnCAIsKnownWithoutItsComment(t *testing.T) {
	cluster, upstreamProxy := newCA(t, "kubernetes"), newCA(t, "watchproxy CA ABCDEFGH")
	own, added := Split(slices.Concat(cluster, newCA(t, AuthorityName+" ABCDEFGH"), upstreamProxy))
	if !bytes.Equal(own, slices.Concat(cluster, upstreamProxy)) || len(added) != 1 {
		t.Errorf("got %d added, and:\n%s", len(added), own)
	}
}
