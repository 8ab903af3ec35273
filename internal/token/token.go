// Package token issues and verifies the proxy's own bearer tokens.
//
// A token is Prefix and then a JWT signed with HS256. Tokens outlive releases:
// what this package has once issued, it must always accept.
package token

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/watchproxy/watchproxy/internal/mark"
)

// Prefix marks a token as ours, so that it never goes upstream.
const Prefix = "wpx_"

const (
	issuer = "watchproxy"
	// formatVersion rises when a new claim narrows a token's rights, so that
	// an older replica refuses the token instead of ignoring the claim.
	formatVersion = 2
	idBytes       = 12
)

// IsIssued reports whether a bearer token looks like one of ours, valid or not.
func IsIssued(bearer string) bool { return strings.HasPrefix(bearer, Prefix) }

// Grant is what a token allows.
type Grant struct {
	ID string
	// User is impersonated. If it is empty, requests are made as the proxy.
	User     string
	Groups   []string
	Clusters []string
	// Marks say which cluster each name stood for. Tokens of format version 1 have none.
	Marks   map[string]mark.Mark
	Expires time.Time
	// Issued is set in a grant that has been read from a token.
	Issued time.Time
}

type claims struct {
	jwt.RegisteredClaims
	Version int      `json:"ver"`
	Groups  []string `json:"groups,omitempty"`
	// Marks are by the names in the audience.
	Marks map[string]string `json:"marks,omitempty"`
	// AsProxy is explicit, so that a lost subject never widens a token's rights.
	AsProxy bool `json:"asProxy,omitempty"`
}

// Issue signs a grant with the first key, under a new ID.
func (k *Keyring) Issue(grant Grant) (bearer, id string, err error) {
	return sign(grant, k.current.Load().keys[0])
}

// IssueForProcess signs a grant with a key that only this process has, so the token dies with it.
func IssueForProcess(grant Grant) (bearer, id string, err error) { return sign(grant, processKey) }

var processKey = NewKey()

func sign(grant Grant, key []byte) (bearer, id string, err error) {
	if len(grant.Clusters) == 0 || grant.Expires.IsZero() {
		return "", "", errors.New("a token must name its clusters and its expiry")
	}
	if grant.User == "" && len(grant.Groups) > 0 {
		return "", "", errors.New("a token with groups must name a user")
	}
	version, marks := 1, map[string]string{}
	for name, m := range grant.Marks {
		version, marks[name] = formatVersion, m.String()
	}
	id = randomHex(idBytes)
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{
		RegisteredClaims: jwt.RegisteredClaims{
			ID:        id,
			Issuer:    issuer,
			Subject:   grant.User,
			Audience:  grant.Clusters,
			IssuedAt:  jwt.NewNumericDate(time.Now()),
			ExpiresAt: jwt.NewNumericDate(grant.Expires),
		},
		Version: version,
		Groups:  grant.Groups,
		Marks:   marks,
		AsProxy: grant.User == "",
	}).SignedString(key)
	if err != nil {
		return "", "", fmt.Errorf("sign token: %w", err)
	}
	return Prefix + signed, id, nil
}

const cure = "get a new one with `watchproxy kubeconfig`"

// Verify is Read for a token that must name a cluster.
func (k *Keyring) Verify(bearer, cluster string) (Grant, error) {
	grant, err := k.Read(bearer)
	if err == nil && !slices.Contains(grant.Clusters, cluster) {
		return Grant{ID: grant.ID}, fmt.Errorf("watchproxy token %s was not issued for cluster %q; %s",
			grant.ID, cluster, cure)
	}
	return grant, err
}

// Read returns what a token allows now. The grant's slices are shared: don't change them.
// An error's text is fit for a 401, and never holds the token. With an error the grant has only its ID, for logs,
// and that only if the signature is valid.
func (k *Keyring) Read(bearer string) (Grant, error) {
	trust := k.current.Load()
	grant, known := trust.verified.Get(bearer)
	if !known {
		var err error
		if grant, err = parse(bearer, trust.keys); err != nil {
			return Grant{}, err
		}
		trust.verified.Add(bearer, grant)
	}
	switch {
	case trust.denied.Has(grant.ID):
		return Grant{ID: grant.ID}, fmt.Errorf("watchproxy token %s is on the deny list; %s", grant.ID, cure)
	case !time.Now().Before(grant.Expires):
		return Grant{ID: grant.ID}, fmt.Errorf("watchproxy token %s expired at %s; %s",
			grant.ID, grant.Expires.Format(time.RFC3339), cure)
	}
	return grant, nil
}

// parse checks what never changes about a token: its signature and its form.
func parse(bearer string, keys [][]byte) (Grant, error) {
	keySet := jwt.VerificationKeySet{Keys: []jwt.VerificationKey{processKey}}
	for _, key := range keys {
		keySet.Keys = append(keySet.Keys, key)
	}
	var c claims
	signed, ours := strings.CutPrefix(bearer, Prefix)
	_, err := jwt.ParseWithClaims(signed, &c, func(*jwt.Token) (any, error) { return keySet, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithStrictDecoding(), jwt.WithoutClaimsValidation())
	switch {
	case errors.Is(err, jwt.ErrTokenSignatureInvalid):
		return Grant{}, errors.New("this watchproxy token was not signed by any of this proxy's keys; " +
			"run `watchproxy kubeconfig` with the proxy's --state-dir or --token-signing-key-file. " +
			"The token of the command to try lasts only as long as its proxy's process")
	case err == nil && c.Version > formatVersion:
		return Grant{}, errors.New("this watchproxy token is from a newer release; upgrade the proxy")
	case err != nil || !ours || !c.complete():
		return Grant{}, errMalformed
	}
	grant := Grant{ID: c.ID, User: c.Subject, Groups: c.Groups, Clusters: c.Audience, Expires: c.ExpiresAt.UTC()}
	if c.IssuedAt != nil {
		grant.Issued = c.IssuedAt.UTC()
	}
	grant.Marks, err = c.marks()
	return grant, err
}

// marks fails for a token that lacks one of them, which would tie it to nothing.
func (c *claims) marks() (map[string]mark.Mark, error) {
	if c.Version == 1 {
		return nil, nil
	}
	marks := map[string]mark.Mark{}
	for _, name := range c.Audience {
		m, ok := mark.Parse(c.Marks[name])
		if !ok {
			return nil, errMalformed
		}
		marks[name] = m
	}
	return marks, nil
}

var errMalformed = errors.New("this watchproxy token is malformed; check that all of it was copied")

func (c *claims) complete() bool {
	return c.Version >= 1 && c.Issuer == issuer && c.ID != "" && c.ExpiresAt != nil && c.AsProxy == (c.Subject == "")
}

func randomHex(size int) string {
	random := make([]byte, size)
	_, _ = rand.Read(random) // never fails
	return hex.EncodeToString(random)
}
