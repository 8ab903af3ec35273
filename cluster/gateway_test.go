package cluster

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestAGatewayThatHasLostItsServerIsLeftWhateverItAnswers(t *testing.T) {
	for _, code := range []int{200, 302, 400, 403, 404, 500} {
		withPlane(t, make([]mood, 2), func(t *testing.T, c *Cluster, s []*fakeServer) {
			s[0].set(mood{lost: code})
			expectStart(t, fmt.Sprint("a read after ", code), send(t, c, http.MethodGet, "/"), "b")
			expectStart(t, "the endpoints", states(c), "down ready*")
		})
	}
}

func TestASoleGatewaysOwnAnswerIsAnOutageOnlyIfItHasLostItsServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec, s := startPlane(t, mood{})
		spec.Endpoints = nil
		c := openSpec(t, spec)
		send(t, c, http.MethodGet, probePath)
		expectStart(t, "a path that it refuses", send(t, c, http.MethodGet, "/unrouted"), "<p>no such cluster")
		s[0].set(mood{lost: 404})
		expectStart(t, "a read", send(t, c, http.MethodGet, "/"), `error: a gateway answers "404 Not Found"`)
		expectStart(t, "a Status", send(t, c, http.MethodGet, "/status"), `{"kind":"Status"}`)
		state, _ := NewMonitor(c, nil).probe(t.Context())
		expectStart(t, "the cluster", string(state), "down")
		s[0].set(mood{})
		expectStart(t, "once it is back", send(t, c, http.MethodGet, "/"), "a")
	})
}

func TestTheFirstChoiceTakesOneWaitHoweverManyEndpointsHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := mood{hung: true}
		spec, _ := startPlane(t, hung, hung, mood{lost: 404}, hung, hung, mood{}, mood{})
		began := time.Now()
		expectStart(t, "a read", send(t, openSpec(t, spec), http.MethodGet, "/"), "f")
		if took := time.Since(began); took > answerTime {
			t.Errorf("it took %s", took)
		}
	})
}

func TestWithNoCredentialAnEndpointThatWantsOneIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := mood{readyz: 401, namespaces: 401}
		spec, _ := startPlane(t, mood{dead: true}, closed, closed)
		spec.Config.BearerToken = ""
		c := openSpec(t, spec)
		send(t, c, http.MethodGet, "/")
		synctest.Wait()
		expectStart(t, "the endpoints", states(c), "down ready* ready")
	})
}

func TestARejectedTokenCostsOtherConsumersNoConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec, _ := startPlane(t, mood{})
		spec.Endpoints = nil
		c := openSpec(t, spec)
		connectionOf := func(token string) string {
			get := request(t, http.MethodGet, "/connection", "")
			get.Header.Set("Authorization", "Bearer "+token)
			defer synctest.Wait()
			return outcome(c.NoCredential().RoundTrip(get)) //nolint:bodyclose // outcome does
		}
		connectionOf("good")
		proven := connectionOf("good")
		connectionOf("expired")
		newcomer := connectionOf("new-0")
		for i := range 5 {
			connectionOf("expired")
			expectStart(t, "a proven token's connection", connectionOf("good"), proven)
			expectStart(t, "a new token's connection", connectionOf(fmt.Sprint("new-", i+1)), newcomer)
		}
		connectionOf("expired too")
		expectStart(t, "after another bad token, a proven one's connection", connectionOf("good"), proven)
	})
}
