package identity

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
)

// upstream answers with one code and body, and keeps the headers of each request.
type upstream struct {
	code int
	body string
	seen []http.Header
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.seen = append(u.seen, r.Header)
	return &http.Response{StatusCode: u.code, Body: io.NopCloser(strings.NewReader(u.body))}, nil
}

func identify(t *testing.T, u *upstream, header http.Header) *Consumer {
	t.Helper()
	c, refusal := (&Identifier{NoCredential: u}).Identify(&http.Request{Header: header})
	if refusal != nil {
		t.Fatal(refusal)
	}
	return c
}

func TestEachCredentialAndImpersonationHasItsOwnKey(t *testing.T) {
	keys := map[string]bool{}
	for _, header := range []http.Header{
		{"Authorization": {"Bearer a"}},
		{"Authorization": {"Bearer b"}},
		{"Authorization": {"Bearer a"}, "Impersonate-User": {"u"}},
		{"Authorization": {"Bearer a"}, "Impersonate-User": {"u"}, "Impersonate-Group": {"g", "h"}},
		{"Authorization": {"Bearer a"}, "Impersonate-User": {"u"}, "Impersonate-Group": {"g,h"}},
		{"Authorization": {"Bearer a"}, "Impersonate-User": {"u"}, "Impersonate-Extra-Scopes": {"g", "h"}},
		{"Authorization": {"Bearer by-chance-wpx_inside"}},
	} {
		key := identify(t, nil, header).Key
		if keys[key] {
			t.Errorf("%v has another's key", header)
		}
		keys[key] = true
	}
}

func TestASubprotocolsTokenBecomesTheOnlyCredential(t *testing.T) {
	u := &upstream{}
	header := http.Header{protocolHeader: {"one, " + bearerProtocol + base64.RawURLEncoding.EncodeToString([]byte("secret")), "two"}}
	c := identify(t, u, header)
	header.Set("Authorization", "Bearer other")
	header.Set(impersonateUser, "admin")
	_, _ = c.RoundTrip(&http.Request{Header: header})
	if got := u.seen[0]; len(got) != 2 || got.Get("Authorization") != "Bearer secret" || got.Get(protocolHeader) != "one, two" {
		t.Errorf("upstream got %v", got)
	}
}
