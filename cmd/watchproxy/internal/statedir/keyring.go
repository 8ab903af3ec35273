package statedir

import (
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
	return token.Open(files)
}
