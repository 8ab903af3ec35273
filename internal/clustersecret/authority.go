package clustersecret

import (
	"encoding/json"
	"fmt"
)

// AuthorityName is the Secret, beside the cluster Secrets, that has the CA which attaching adds to them. Each replica
// and sidecar reads it with those, so all have one CA, and nothing need be mounted.
const AuthorityName = "watchproxy-tunnel-ca"

// The keys of that Secret.
const authorityKey, choicesKey = "ca.key", "choices"

// Authority is the content of the Secret AuthorityName.
type Authority struct {
	// PEM is the CA's key and its certificate.
	PEM []byte
	// Choices are by a Format's Command. One that has never been run has none.
	Choices map[string]Choice
}

// Choice is what attach and detach were last asked for. It is kept apart from the cluster Secrets, so that no owner
// of theirs undoes it.
type Choice struct {
	// All is for the Secrets that Secrets doesn't name, such as new ones.
	All     bool            `json:"all"`
	Secrets map[string]bool `json:"secrets,omitempty"`
}

// Wants reports whether the Secret of this name is meant to be attached.
func (c Choice) Wants(name string) bool {
	if wanted, isNamed := c.Secrets[name]; isNamed {
		return wanted
	}
	return c.All
}

// HasDetached reports whether the Secret of this name was detached, and has not been attached since.
func (c Choice) HasDetached(name string) bool {
	wanted, isNamed := c.Secrets[name]
	return isNamed && !wanted
}

// ParseAuthority leaves it to the caller to parse the PEM.
func ParseAuthority(s *Secret) (*Authority, error) {
	a := &Authority{PEM: s.Data[authorityKey]}
	if json.Unmarshal(s.Data[choicesKey], &a.Choices) != nil || a.Choices == nil {
		return nil, fmt.Errorf("%s has damaged %q; delete it, and attach again", s, choicesKey)
	}
	return a, nil
}

// Data is the inverse of ParseAuthority.
func (a *Authority) Data() map[string][]byte {
	choices, _ := json.Marshal(a.Choices) // it has only strings and booleans
	return map[string][]byte{authorityKey: a.PEM, choicesKey: choices}
}
