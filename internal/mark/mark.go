// Package mark says which cluster a printed URL or an issued token was made for. A name doesn't: many clusters
// are called "default" or "prod".
//
// A mark is four hashes, joined by dashes. Marks are in users' files, so how they are made never changes.
package mark

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// Segment stands between a cluster's name and its mark in a URL.
const Segment = "/id/"

// absent is written for a part that is not known.
const absent = "0"

var pattern = regexp.MustCompile(`^([0-9a-f]{10})-([0-9a-f]{10}|0)-([0-9a-f]{10}|0)-([0-9a-f]{10}|0)$`)

// Mark describes a cluster. All parts but Address may be empty. The zero Mark stands for none.
type Mark struct {
	// Address is of the server's URL and the way to it, and Trust of its CAs and the URL's path.
	Address, Trust string
	// UID is of the namespace kube-system.
	UID string
	// Secret is of the Secret that the cluster was read from.
	Secret string
}

// Hash makes a part of a mark.
func Hash(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(text), text) // a hash takes every write
	}
	return hex.EncodeToString(hash.Sum(nil)[:5])
}

// Parse reports false for text that is no mark.
func Parse(text string) (Mark, bool) {
	parts := pattern.FindStringSubmatch(text)
	if parts == nil {
		return Mark{}, false
	}
	for i := range parts {
		if parts[i] == absent {
			parts[i] = ""
		}
	}
	return Mark{Address: parts[1], Trust: parts[2], UID: parts[3], Secret: parts[4]}, true
}

// Cut takes a mark off the start of a path within a cluster. It returns the zero Mark if there is none.
func Cut(path string) (m Mark, rest string) {
	after, found := strings.CutPrefix(path, Segment)
	if !found {
		return Mark{}, path
	}
	text, _, _ := strings.Cut(after, "/")
	m, ok := Parse(text)
	if !ok {
		return Mark{}, path
	}
	return m, after[len(text):]
}

// IsZero reports whether there is no mark.
func (m Mark) IsZero() bool { return m == Mark{} }

func (m Mark) String() string {
	parts := []string{m.Address, m.Trust, m.UID, m.Secret}
	for i := range parts {
		if parts[i] == "" {
			parts[i] = absent
		}
	}
	return strings.Join(parts, "-")
}

// Differ reports whether two parts are both known, and not the same.
func Differ(a, b string) bool { return a != "" && b != "" && a != b }
