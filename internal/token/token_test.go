package token

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// rig is a keyring with one key file and a deny list.
type rig struct {
	*testing.T
	*Keyring
	key string
}

func newRig(t *testing.T) rig {
	dir := t.TempDir()
	files := Files{Keys: []string{filepath.Join(dir, "key")}, DenyList: filepath.Join(dir, "denied")}
	r := rig{T: t, key: string(NewKey())}
	r.write(files.Keys[0], r.key)
	r.write(files.DenyList, "")
	var err error
	if r.Keyring, err = Open(files); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r rig) write(path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.Fatal(err)
	}
}

func (r rig) rewrite(path, content string) error {
	r.write(path, content)
	_, err := r.Reload()
	return err
}

func (r rig) issue() (bearer, id string) {
	bearer, id, err := r.Issue(Grant{User: "alice", Clusters: []string{"prod"}, Expires: time.Now().Add(time.Hour)})
	if err != nil {
		r.Fatal(err)
	}
	return bearer, id
}

// expect verifies a token for "prod", and wants an error with this text, or none if it is empty.
func (r rig) expect(bearer, refusal string) {
	r.Helper()
	_, err := r.Verify(bearer, "prod")
	if (err == nil) != (refusal == "") || err != nil && (!strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), bearer)) {
		r.Errorf("got %v, want %q", err, refusal)
	}
}

func TestATokenHoldsOnlyForItsClustersAndUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		bearer, id := r.issue()
		if grant, err := r.Verify(bearer, "prod"); err != nil || grant.ID != id || grant.User != "alice" || !IsIssued(bearer) {
			t.Fatalf("got %+v, %v", grant, err)
		}
		if _, err := r.Verify(bearer, "staging"); err == nil || !strings.Contains(err.Error(), `"staging"`) {
			t.Errorf("another cluster: got %v", err)
		}
		time.Sleep(time.Hour - time.Second)
		r.expect(bearer, "")
		time.Sleep(time.Second)
		r.expect(bearer, "expired")
	})
}

func TestTokensThatWeDidNotIssueAreRefused(t *testing.T) {
	r := newRig(t)
	key := []byte(strings.TrimSpace(r.key))
	sign := func(method jwt.SigningMethod, key any, change func(*claims)) string {
		c := claims{Version: formatVersion, Marks: map[string]string{"prod": "0123456789-0-0-0"}, RegisteredClaims: jwt.RegisteredClaims{
			ID: "id", Issuer: issuer, Subject: "alice", Audience: []string{"prod"}, ExpiresAt: jwt.NewNumericDate(time.Now().Add(time.Hour)),
		}}
		change(&c)
		signed, err := jwt.NewWithClaims(method, c).SignedString(key)
		if err != nil {
			t.Fatal(err)
		}
		return Prefix + signed
	}
	same := func(*claims) {}
	good := sign(jwt.SigningMethodHS256, key, same)
	r.expect(good, "")
	r.expect(sign(jwt.SigningMethodHS256, key, func(c *claims) { c.Marks = nil }), "malformed")
	r.expect(strings.TrimPrefix(good, Prefix), "malformed")
	r.expect(good[:len(good)/2], "malformed")
	r.expect(sign(jwt.SigningMethodHS256, NewKey(), same), "not signed by")
	r.expect(sign(jwt.SigningMethodHS512, key, same), "not signed by")
	r.expect(sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, same), "not signed by")
	r.expect(sign(jwt.SigningMethodHS256, key, func(c *claims) { c.Subject = "" }), "malformed")
	r.expect(sign(jwt.SigningMethodHS256, key, func(c *claims) { c.ExpiresAt = nil }), "malformed")
	r.expect(sign(jwt.SigningMethodHS256, key, func(c *claims) { c.Audience = nil }), "not issued for")
	r.expect(sign(jwt.SigningMethodHS256, key, func(c *claims) { c.Version++ }), "newer release")
}

func TestKeysRotateAndABrokenFileKeepsTheLastGood(t *testing.T) {
	r := newRig(t)
	path, next := r.files.Keys[0], string(NewKey())
	old, _ := r.issue()
	if err := r.rewrite(path, next+r.key); err != nil {
		t.Fatal(err)
	}
	fresh, _ := r.issue()
	r.expect(old, "")

	for _, broken := range []string{"", "short\n", "-----BEGIN OPENSSH PRIVATE KEY-----\n" + next} {
		if err := r.rewrite(path, broken); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want an error that names the file", broken, err)
		}
		r.expect(old, "")
	}

	if err := r.rewrite(path, "\ufeff# the new key\r\n"+strings.TrimSpace(next)+"\r\n"); err != nil {
		t.Fatal(err)
	}
	r.expect(old, "not signed by")
	r.expect(fresh, "")
}

func TestATypoInTheDenyListRevivesNoTokenAndSparesNone(t *testing.T) {
	r := newRig(t)
	first, firstID := r.issue()
	second, secondID := r.issue()
	r.expect(first, "")
	if err := r.rewrite(r.files.DenyList, strings.ToUpper(firstID)+"\t# leaked\n"); err != nil {
		t.Fatal(err)
	}
	r.expect(first, "deny list")
	r.expect(second, "")

	err := r.rewrite(r.files.DenyList, first+"\n"+secondID)
	if err == nil || !strings.Contains(err.Error(), "line 1") || strings.Contains(err.Error(), first) {
		t.Errorf("got %v, want an error that names the line and does not quote it", err)
	}
	r.expect(first, "deny list")
	r.expect(second, "deny list")

	if err := r.rewrite(r.files.DenyList, secondID); err != nil {
		t.Fatal(err)
	}
	r.expect(first, "deny list")
}
