package identity

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func bearerOf(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return "Bearer " + encode([]byte(`{"alg":"HS256"}`)) + "." + encode([]byte(claims)) + ".c2ln"
}

func resolve(names *Names, c *Consumer) string {
	found := make(chan string, 1)
	names.Resolve(c, "", func(name string) { found <- name })
	return <-found
}

func TestANameIsOneThatTheClusterHasVouchedFor(t *testing.T) {
	const account = "system:serviceaccount:web:agent"
	alice := bearerOf(`{"sub":"alice"}`)
	for _, test := range []struct {
		authorization string
		code          int
		want          string
		requests      int
	}{
		{alice, http.StatusCreated, "bob", 1},
		{alice, http.StatusNotFound, "alice", 1},
		{alice, http.StatusTooManyRequests, "token:", 1},
		{strings.TrimPrefix(alice, "Bearer "), http.StatusForbidden, "token:", 1}, // taken for anonymous
		{bearerOf(`{"sub":"` + account + `","kubernetes.io":{}}`), http.StatusCreated, account, 0},
		{bearerOf(`{"sub":"` + account + `","iss":"kubernetes/serviceaccount"}`), http.StatusCreated, account, 0},
		{bearerOf(`{"sub":"` + account + `","iss":"https://login.test"}`), http.StatusCreated, "bob", 1},
	} {
		u, counted := &upstream{code: test.code, body: `{"status":{"userInfo":{"username":"bob"}}}`}, 0
		names := NewNames(func(error) { counted++ })
		c := identify(t, u, http.Header{"Authorization": {test.authorization}, impersonateUser: {"guest"}})
		if got := names.Known(c); !strings.Contains(got, "token:") {
			t.Errorf("before the cluster has accepted it, the name is %q", got)
		}
		resolve(names, c)
		got := resolve(names, c)
		if !strings.HasPrefix(got, "guest (impersonated by "+test.want) || got != names.Known(c) {
			t.Errorf("%+v: the name is %q", test, got)
		}
		if len(u.seen) != test.requests || counted != test.requests || counted > 0 && u.seen[0][impersonateUser] != nil {
			t.Errorf("%+v: upstream got %v, of which %d were counted", test, u.seen, counted)
		}
	}
}

// silent never answers.
type silent struct{ requests int }

func (s *silent) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests++
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestNobodyWaitsForALookupAndAFailedOneIsRepeatedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, names, began := &silent{}, NewNames(func(error) {}), time.Now()
		c, _ := (&Identifier{NoCredential: cluster}).Identify(&http.Request{Header: http.Header{"Authorization": {"a"}}})
		found := 0
		for range 3 {
			names.Resolve(c, "", func(string) { found++ })
		}
		if time.Since(began) > 0 {
			t.Error("Resolve waited")
		}
		time.Sleep(retryInterval)
		synctest.Wait()
		resolve(names, c)
		if found != 3 || cluster.requests != 1 {
			t.Errorf("%d were told, after %d requests", found, cluster.requests)
		}

		time.Sleep(retryInterval)
		names.Resolve(c, "", func(string) { found++ })
		stopped, stop := context.WithCancel(t.Context())
		stop()
		names.Run(stopped)
		if found != 4 || cluster.requests != 2 {
			t.Errorf("after a stop %d were told, after %d requests", found, cluster.requests)
		}
	})
}
