package statedir

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/token"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The files in testdata were written by the first release, and guard nothing. Never regenerate them.
func TestTheFirstReleasesFilesAndTokensStillOpen(t *testing.T) {
	dir := Dir(t.TempDir())
	if err := os.CopyFS(string(dir), os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile("testdata/v1/ca.crt")))
		serving := must(must(dir.Authority()).Issue(nil))
		if _, err := serving.Leaf().Verify(x509.VerifyOptions{Roots: roots, DNSName: "localhost"}); err != nil {
			t.Errorf("a consumer with the old ca.crt refuses the certificate: %v", err)
		}

		keyring := must(token.Open(token.Files{Keys: []string{must(dir.signingKeyFile())}}))
		for file, want := range map[string]token.Grant{
			"v1-alice.token": {ID: "940f3f7a4a070a1c2705f9d5", User: "alice", Groups: []string{"dev", "ops"}, Expires: time.Unix(4951770286, 0).UTC()},
			"v1-proxy.token": {ID: "00275b8141e6a72f162ae058", Expires: time.Unix(4951770287, 0).UTC()},
		} {
			want.Clusters, want.Issued = []string{"prod"}, want.Expires.Add(-876000*time.Hour)
			got, err := keyring.Verify(strings.TrimSpace(string(must(os.ReadFile("testdata/"+file)))), "prod")
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, %v; want %+v", file, got, err, want)
			}
		}
	})
}

func TestSimultaneousStartsAgreeOnPrivateFiles(t *testing.T) {
	dir := Dir(filepath.Join(t.TempDir(), "new"))
	seen := make([][]byte, 8)
	var starts sync.WaitGroup
	for i := range seen {
		starts.Go(func() {
			seen[i] = append(must(dir.Authority()).CertificatePEM(), must(os.ReadFile(must(dir.signingKeyFile())))...)
		})
	}
	starts.Wait()
	for _, got := range seen {
		if !bytes.Equal(got, seen[0]) || !bytes.HasPrefix(got, must(os.ReadFile(filepath.Join(string(dir), "ca.crt")))) {
			t.Fatal("the starts ended with different CAs or keys")
		}
	}
	modes := map[string]os.FileMode{}
	for _, entry := range must(os.ReadDir(string(dir))) {
		modes[entry.Name()] = must(entry.Info()).Mode()
	}
	if want := (map[string]os.FileMode{"ca.crt": 0o644, "ca.key": 0o600, "token.key": 0o600}); !reflect.DeepEqual(modes, want) {
		t.Errorf("files are %v, want %v", modes, want)
	}
}

func TestADamagedCAIsNamedAndLeftAlone(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "ca.key")
	if err := os.WriteFile(path, []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Dir(dir).Authority(); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names %s", err, path)
	}
	if string(must(os.ReadFile(path))) != "damaged" {
		t.Error("the file was replaced")
	}
}

func TestTheDefaultIsTheUsersStateDirectory(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	for xdg, want := range map[string]string{"": "/home/u/.local/state/watchproxy", "relative": "/home/u/.local/state/watchproxy", "/state": "/state/watchproxy"} {
		t.Setenv("XDG_STATE_HOME", xdg)
		if got := must(Dir("").resolve()); got != want {
			t.Errorf("XDG_STATE_HOME=%s: got %s, want %s", xdg, got, want)
		}
	}
}
