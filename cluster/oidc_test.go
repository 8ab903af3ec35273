package cluster

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

type storedLogin struct {
	sync.Mutex
	config map[string]string
}

func (s *storedLogin) Stored() map[string]string { return s.config }

func (s *storedLogin) Persist(config map[string]string) error {
	s.config = config
	return nil
}

func TestARefreshTokenThatComesWithNoIDTokenIsStoredAndUsedByOtherClusters(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	valid := encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Hour).Unix())) + "."
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, map[string]string{
			"":       `{"token_endpoint":"http://` + r.Host + `/token"}`,
			"first":  `{"access_token":"a","refresh_token":"second"}`,
			"second": `{"access_token":"a","refresh_token":"third","id_token":"` + valid + `"}`,
		}[r.FormValue("refresh_token")])
	}))
	defer issuer.Close()
	stored := &storedLogin{config: map[string]string{"idp-issuer-url": issuer.URL, "client-id": "c", refreshTokenKey: "first"}}
	newLogin := func() *oidcLogin {
		return &oidcLogin{persister: stored, config: stored.config, unsaved: diagnosis.NewLatch(zerolog.Nop())}
	}
	one, other := newLogin(), newLogin()

	if _, _, err := one.run(t.Context(), endpoint{}, time.Minute); err == nil || stored.config[refreshTokenKey] != "second" {
		t.Errorf("got %v, and %q is stored", err, stored.config[refreshTokenKey])
	}
	got, _, err := other.run(t.Context(), endpoint{}, time.Minute)
	if err != nil || got.token != valid || stored.config[refreshTokenKey] != "third" {
		t.Errorf("the other cluster got %v, and %q is stored", err, stored.config[refreshTokenKey])
	}
}
