package multicluster

import (
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// versionPrefix tells a version of the fleet's from an object's, and names its format.
	versionPrefix = "fleet1."
	// A cluster is known by so much of its name's hash, since names may be long and a version goes into URLs.
	hashBytes = 8
)

// positions has, by cluster name, the version up to which a consumer has that cluster's objects. It has none of
// a cluster that is absent. With the version "" it may have some, and no watch can go on from there.
type positions map[string]string

func hashOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return string(sum[:hashBytes])
}

// String returns the resourceVersion of a list or a bookmark. It needs no signature, since it grants nothing.
func (p positions) String() string {
	var packed []byte
	for _, name := range slices.Sorted(maps.Keys(p)) {
		packed = protowire.AppendString(append(packed, hashOf(name)...), p[name])
	}
	return versionPrefix + base64.RawURLEncoding.EncodeToString(packed)
}

// parsePositions is the reverse of String. The error is a 410.
func parsePositions(version string, members []Member) (positions, error) {
	foreign := expired("the fleet resumes only from the resourceVersion of one of its lists or bookmarks")
	encoded, ours := strings.CutPrefix(version, versionPrefix)
	packed, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ours || err != nil || len(packed) == 0 {
		return nil, foreign
	}
	names := map[string]string{}
	for _, m := range members {
		names[hashOf(m.Name)] = m.Name
	}
	p := positions{}
	for len(packed) > hashBytes {
		name, isMember := names[string(packed[:hashBytes])]
		position, length := protowire.ConsumeString(packed[hashBytes:])
		switch {
		case length < 0, position == "0":
			return nil, foreign
		case !isMember:
			return nil, expired("this resourceVersion covers a cluster that the token doesn't name")
		case position == "":
			return nil, expired("this resourceVersion has no position in", named([]string{name}))
		}
		p[name], packed = position, packed[hashBytes+length:]
	}
	if len(packed) > 0 {
		return nil, foreign
	}
	return p, nil
}
