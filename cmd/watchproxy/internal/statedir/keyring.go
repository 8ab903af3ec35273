package statedir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/internal/token"
)

// Keyring opens the given signing keys, or else the generated one. It is nil if issued tokens are off.
func Keyring(o *config.Options) (*token.Keyring, error) {
	if !o.IssuedTokens {
		return nil, nil
	}
	files := token.Files{Keys: o.SigningKeyFiles, DenyList: o.DenyListFile}
	if len(files.Keys) == 0 {
		generated, err := Dir(o.StateDir).signingKeyFile()
		if err != nil {
			return nil, err
		}
		files.Keys = []string{generated}
	}
	files.OwnDenyList = Dir(o.StateDir).denyList()
	return token.Open(files)
}

// DenyList returns the file to which a revoked token's ID is added, so that a proxy with these options refuses it.
func DenyList(o *config.Options) (string, error) {
	own := Dir(o.StateDir).denyList()
	switch {
	case !o.IssuedTokens:
		return "", errors.New("issued-tokens is false, so the proxy refuses every issued token")
	case o.DenyListFile != "":
		return o.DenyListFile, nil
	case o.Replicas.StateSecret != "":
		return "", errors.New("replicas don't share a state directory; give them all one token-deny-list-file")
	case own == "":
		return "", errors.New("the state directory has no signing key; give the proxy's --config, --state-dir or --token-deny-list-file")
	}
	return own, nil
}

// denyList returns the path of the list that stands beside the generated signing key. With no such key it is empty.
func (d Dir) denyList() string {
	dir, err := d.resolve()
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, keyFile))
	}
	if err != nil {
		return ""
	}
	return filepath.Join(dir, denyListFile)
}
