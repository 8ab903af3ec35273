package query

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"strings"
)

// continueToken is the API server's own token, whose form it promises never to change, with one more
// member, which it ignores. So the cluster can finish any of our lists, at that list's exact version.
type continueToken struct {
	Format  string `json:"v"`
	Version int64  `json:"rv"`
	// Start is the storage key to go on from, less the part that the request's path fixes.
	Start string `json:"start"`
	Ours  bool   `json:"watchproxy"`
}

const (
	tokenFormat = "meta.k8s.io/v1"
	// keySuccessor makes the first key after the one that it is appended to.
	keySuccessor = "\x00"
)

// EncodeContinue returns the token for what follows a key, in the list of a version.
func EncodeContinue(version uint64, lastKey string) string {
	token, _ := json.Marshal(continueToken{tokenFormat, int64(version), lastKey + keySuccessor, true}) // it always encodes
	return base64.RawURLEncoding.EncodeToString(token)
}

// DecodeContinue is the reverse of EncodeContinue. It reports false for any other token.
func DecodeContinue(encoded string) (version uint64, lastKey string, ours bool) {
	var token continueToken
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(raw, &token) != nil {
		return 0, "", false
	}
	lastKey, afterKey := strings.CutSuffix(token.Start, keySuccessor)
	// The server refuses a key that isn't clean, in words of its own.
	clean := path.Clean("/"+token.Start) == "/"+token.Start
	ours = token.Ours && token.Format == tokenFormat && token.Version > 0 && afterKey && clean
	return uint64(token.Version), lastKey, ours
}
