package query

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"strings"
	"testing"
)

func TestATokenIsTheServersWithOneMoreMember(t *testing.T) {
	token := EncodeContinue(42, "n/a")
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if want := `{"v":"meta.k8s.io/v1","rv":42,"start":"n/a\u0000","watchproxy":true}`; err != nil || string(raw) != want {
		t.Errorf("got %s, want %s: %v", raw, want, err)
	}
	if version, key, ours := DecodeContinue(token); version != 42 || key != "n/a" || !ours {
		t.Errorf("it is read back as %d, %q, %v", version, key, ours)
	}
}

var foreignTokens = []string{
	`{"v":"meta.k8s.io/v1","rv":42,"start":"a\u0000"}`,
	`{"v":"meta.k8s.io/v2","rv":42,"start":"a\u0000","watchproxy":true}`,
	`{"v":"meta.k8s.io/v1","rv":-1,"start":"a\u0000","watchproxy":true}`,
	`{"v":"meta.k8s.io/v1","rv":42,"start":"a","watchproxy":true}`,
	`{"v":"meta.k8s.io/v1","rv":42,"start":"/a\u0000","watchproxy":true}`,
	`{"v":"meta.k8s.io/v1","rv":42,"start":"../a\u0000","watchproxy":true}`,
	`null`, `[`,
}

func TestATokenThatWeWouldNotWriteIsNotOurs(t *testing.T) {
	for _, raw := range foreignTokens {
		if _, _, ours := DecodeContinue(base64.RawURLEncoding.EncodeToString([]byte(raw))); ours {
			t.Errorf("%s is taken for ours", raw)
		}
	}
}

// A token that we take must be one that the server would take, for the same place.
func FuzzContinueToken(f *testing.F) {
	f.Add(`{"v":"meta.k8s.io/v1","rv":42,"start":"n/a\u0000","watchproxy":true}`)
	for _, raw := range foreignTokens {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		DecodeContinue(raw)
		version, key, ours := DecodeContinue(base64.RawURLEncoding.EncodeToString([]byte(raw)))
		if !ours {
			return
		}
		var server struct {
			V, Start string
			RV       int64
		}
		err := json.Unmarshal([]byte(raw), &server)
		start := "/" + strings.TrimPrefix(server.Start, "/")
		if err != nil || server.V != "meta.k8s.io/v1" || server.RV <= 0 || uint64(server.RV) != version || path.Clean(start) != "/"+key+"\x00" {
			t.Errorf("we read %d and %q, and the server %+v: %v", version, key, server, err)
		}
		if againVersion, againKey, _ := DecodeContinue(EncodeContinue(version, key)); againVersion != version || againKey != key {
			t.Errorf("%d and %q come back as %d and %q", version, key, againVersion, againKey)
		}
	})
}
