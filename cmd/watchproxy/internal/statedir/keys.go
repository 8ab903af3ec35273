package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/atomicfile"
	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/tls"
)

// Keys are the CA and the signing key, by the names of their files.
type Keys map[string][]byte

// Keys returns the directory's keys, with new ones for any that it lacks. Those are not written.
func (d Dir) Keys() (keys Keys, areKept bool, err error) {
	keys, areKept = Keys{}, true
	for name, generate := range map[string]func() ([]byte, error){authorityFile: tls.GenerateAuthority, keyFile: newSigningKey} {
		path, err := d.path(name)
		if err != nil {
			return nil, false, err
		}
		if keys[name], err = os.ReadFile(path); errors.Is(err, fs.ErrNotExist) {
			keys[name], err = generate()
			areKept = false
		}
		if err != nil {
			return nil, false, unusable(err)
		}
	}
	authority, err := tls.ParseAuthority(keys[authorityFile])
	if err != nil {
		return nil, false, unusable(fmt.Errorf("%s: %w", authorityFile, err))
	}
	keys[caFile] = authority.CertificatePEM()
	return keys, areKept, nil
}

// Check says why keys from elsewhere can't be used, if they can't.
func (k Keys) Check() error {
	if _, err := tls.ParseAuthority(k[authorityFile]); err != nil {
		return fmt.Errorf("%s: %w", authorityFile, err)
	}
	if len(k[keyFile]) == 0 {
		return fmt.Errorf("it has no %s", keyFile)
	}
	return nil
}

// SetKeys replaces the directory's keys.
func (d Dir) SetKeys(keys Keys) error {
	for _, name := range []string{authorityFile, keyFile} {
		path, err := d.path(name)
		if err != nil {
			return err
		}
		if err := atomicfile.Replace(path, keys[name], 0o600); err != nil {
			return unusable(err)
		}
	}
	return nil
}

func newSigningKey() ([]byte, error) { return token.NewKey(), nil }
