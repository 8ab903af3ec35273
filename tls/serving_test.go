package tls

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func generate(t *testing.T) (*Authority, []byte) {
	content, err := GenerateAuthority()
	if err != nil {
		t.Fatal(err)
	}
	authority, err := ParseAuthority(content)
	if err != nil {
		t.Fatal(err)
	}
	return authority, content
}

func verify(authority *Authority, serving *Serving, name string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.CertificatePEM())
	presented, _ := serving.Config().GetCertificate(nil)
	_, err := presented.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
	return err
}

func TestAnIssuedCertificateCoversLoopbackAndTheGivenNames(t *testing.T) {
	authority, _ := generate(t)
	serving, err := authority.Issue([]string{"proxy.example.com", "*.svc.example", "192.0.2.1"})
	if err != nil {
		t.Fatal(err)
	}
	for name, covered := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "::1": true, "proxy.example.com": true, "a.svc.example": true, "192.0.2.1": true, "example.com": false,
	} {
		if err := verify(authority, serving, name); (err == nil) != covered {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnIssuedCertificateIsRenewedUntilItsCAExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, content := generate(t)
		serving, err := authority.Issue(nil)
		renewals := 0
		for changed := false; err == nil; changed, err = serving.Refresh() {
			if left := time.Until(serving.Leaf().NotAfter); left < renewBefore {
				t.Fatalf("only %v left", left)
			}
			if changed {
				renewals++
			}
			time.Sleep(10 * day)
		}
		if renewals != 60 || !strings.Contains(err.Error(), "CA expires") {
			t.Errorf("got %d renewals and then %v; want one every 60 days for ten years", renewals, err)
		}
		if err := verify(authority, serving, "localhost"); err != nil {
			t.Errorf("the last certificate: %v", err)
		}
		time.Sleep(renewBefore + day)
		if _, err := ParseAuthority(content); err == nil {
			t.Error("an expired CA was accepted")
		}
	})
}

func TestFilesAreReloadedOnceCertificateAndKeyMatch(t *testing.T) {
	certFile, keyFile := filepath.Join(t.TempDir(), "crt"), filepath.Join(t.TempDir(), "key")
	write := func(path string, content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	first, firstPEM := generate(t)
	second, secondPEM := generate(t)
	write(certFile, firstPEM)
	write(keyFile, firstPEM)
	serving, err := Load(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	if changed, err := serving.Refresh(); changed || err != nil {
		t.Errorf("untouched files: got %v, %v", changed, err)
	}
	write(certFile, secondPEM)
	if _, err := serving.Refresh(); err == nil || !serving.Leaf().Equal(first.pair.Leaf) {
		t.Errorf("a certificate ahead of its key: got %v, and %s is served", err, serving.Leaf().Subject)
	}
	write(keyFile, secondPEM)
	if changed, err := serving.Refresh(); !changed || err != nil || !serving.Leaf().Equal(second.pair.Leaf) {
		t.Errorf("both files new: got %v, %v, and %s is served", changed, err, serving.Leaf().Subject)
	}
}

func TestACertificateForOneNameCoversNoOtherAndIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, _ := generate(t)
		for _, name := range []string{"prod.example", "192.0.2.1"} {
			first, err := authority.CertificateFor(name)
			if err != nil || first.Leaf.VerifyHostname(name) != nil || first.Leaf.VerifyHostname("localhost") == nil {
				t.Fatalf("%s: got %v, %v", name, first, err)
			}
			if again, _ := authority.CertificateFor(name); again != first {
				t.Errorf("%s got a second certificate at once", name)
			}
			time.Sleep(servingLifetime)
			if renewed, err := authority.CertificateFor(name); err != nil || time.Until(renewed.Leaf.NotAfter) < renewBefore {
				t.Errorf("%s was not renewed: %v", name, err)
			}
		}
	})
}
