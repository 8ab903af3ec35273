// Package statedir keeps what the proxy generates. The names and formats of its files
// are promised: every later release must open them.
package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/atomicfile"
	"github.com/watchproxy/watchproxy/tls"
)

const (
	// authorityFile holds the CA's key and certificate together, so that they can never disagree.
	authorityFile = "ca.key"
	caFile        = "ca.crt"
	keyFile       = "token.key"
	denyListFile  = "denied-tokens"
)

// Dir is a state directory. The empty one is the user's own. Nothing is created until it is needed.
type Dir string

// Authority returns the generated CA, and keeps a copy of its certificate for consumers beside it.
func (d Dir) Authority() (*tls.Authority, error) {
	path, err := d.secret(authorityFile, tls.GenerateAuthority)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, unusable(err)
	}
	authority, err := tls.ParseAuthority(content)
	if err != nil {
		return nil, fmt.Errorf("CA %s: %w; restore the file, or delete it and give consumers the new %s", path, err, caFile)
	}
	if err := atomicfile.Replace(filepath.Join(filepath.Dir(path), caFile), authority.CertificatePEM(), 0o644); err != nil {
		return nil, unusable(err)
	}
	return authority, nil
}

// HasAuthority reports whether the CA has been generated.
func (d Dir) HasAuthority() bool {
	dir, _ := d.resolve() // Authority reports the error
	_, err := os.Stat(filepath.Join(dir, authorityFile))
	return err == nil
}

// signingKeyFile returns the path of the generated token signing key.
func (d Dir) signingKeyFile() (string, error) {
	return d.secret(keyFile, newSigningKey)
}

// KubeconfigFile returns where the proxy on a port keeps the kubeconfig for its own user.
func (d Dir) KubeconfigFile(port int) (string, error) {
	return d.path(fmt.Sprintf("kubeconfig-%d", port))
}

// secret returns the path of a private file, which it generates if there is none.
func (d Dir) secret(name string, generate func() ([]byte, error)) (string, error) {
	path, err := d.path(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, nil // whoever reads it reports any other error
	}
	content, err := generate()
	if err != nil {
		return "", err
	}
	if err := atomicfile.Create(path, content, 0o600); err != nil {
		return "", unusable(err)
	}
	return path, nil
}

func (d Dir) path(name string) (string, error) {
	dir, err := d.resolve()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", unusable(err)
	}
	return filepath.Join(dir, name), nil
}

func (d Dir) resolve() (string, error) {
	if d != "" {
		return filepath.Abs(string(d))
	}
	variable := "XDG_STATE_HOME"
	if runtime.GOOS == "windows" {
		variable = "LocalAppData"
	}
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "watchproxy"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "watchproxy"), err
}

func unusable(err error) error {
	return fmt.Errorf("state directory: %w; choose a writable one with --state-dir", err)
}
