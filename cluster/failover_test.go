package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/kube"
)

// outcome is the body of an answer, or the error.
func outcome(resp *http.Response, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "error: " + err.Error()
	}
	return string(body)
}

// send makes a consumer's request. A write has the body "!".
func send(t *testing.T, c *Cluster, method, uri string) string {
	body := map[string]string{http.MethodPost: "!"}[method]
	return outcome(c.NoCredential().RoundTrip(request(t, method, uri, body))) //nolint:bodyclose // outcome does
}

func sendLater(t *testing.T, c *Cluster, method, uri string) <-chan string {
	answer := make(chan string, 1)
	go func() { answer <- send(t, c, method, uri) }()
	synctest.Wait()
	return answer
}

func expectStart(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.HasPrefix(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func states(c *Cluster) string {
	var all []string
	for _, e := range c.Endpoints() {
		all = append(all, string(e.State)+map[bool]string{true: "*"}[e.InUse])
	}
	return strings.Join(all, " ")
}

func withPlane(t *testing.T, moods []mood, test func(*testing.T, *Cluster, []*fakeServer)) {
	synctest.Test(t, func(t *testing.T) {
		spec, servers := startPlane(t, moods...)
		c := openSpec(t, spec)
		send(t, c, http.MethodGet, "/")
		time.Sleep(time.Millisecond) // the worst moment for a fault is just after a check
		test(t, c, servers)
	})
}

func TestRequestsLeaveAFaultyEndpointInTimeAndStayAway(t *testing.T) {
	for name, fault := range map[string]struct {
		mood
		within time.Duration
	}{
		"sick": {mood{readyz: 500}, 3 * time.Second}, "behind a gateway": {mood{readyz: 502}, 3 * time.Second},
		"rejecting": {mood{readyz: 401}, 3 * time.Second}, "hung": {mood{hung: true}, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withPlane(t, make([]mood, 3), func(t *testing.T, c *Cluster, s []*fakeServer) {
				watch, began := sendLater(t, c, http.MethodGet, "/streaming?watch=1"), time.Now()
				s[1].set(mood{hung: true}) // since its last check
				s[0].set(fault.mood)
				expectStart(t, "the watch", <-watch, "error: "+kube.ErrMoved.Error())
				if took := time.Since(began); took > fault.within || !c.Moved().Equal(time.Now()) {
					t.Errorf("it took %s, and moved at %s", took, c.Moved())
				}
				expectStart(t, "a write", send(t, c, http.MethodPost, "/"), "c!")
				s[0].set(mood{})
				s[1].set(mood{})
				time.Sleep(30 * time.Second)
				expectStart(t, "once all are well", states(c), "ready ready ready*")
			})
		})
	}
}

func TestWhatIsUnderWayWhenAnEndpointIsLeft(t *testing.T) {
	withPlane(t, make([]mood, 2), func(t *testing.T, c *Cluster, s []*fakeServer) {
		write, read := sendLater(t, c, http.MethodPost, "/slow"), sendLater(t, c, http.MethodGet, "/slow")
		logs := sendLater(t, c, http.MethodGet, "/streaming?watch=false")
		s[0].set(mood{readyz: 500})
		time.Sleep(3 * time.Second)
		close(s[0].release)
		close(s[1].release)
		expectStart(t, "the write, the read and the logs", <-write+<-read+<-logs, "aba")
	})
}

func TestAWriteMovesOnlyIfItWasNeverSent(t *testing.T) {
	withPlane(t, make([]mood, 2), func(t *testing.T, c *Cluster, s []*fakeServer) {
		sent := sendLater(t, c, http.MethodPost, "/slow")
		s[0].set(mood{dead: true})
		expectStart(t, "the write that was sent", <-sent, "error")
		expectStart(t, "the next", send(t, c, http.MethodPost, "/"), "b!")
		expectStart(t, "copies", fmt.Sprint(s[0].count("/slow"), s[1].count("/slow")), "1 0")

		// As in a rolling restart, the last check of the first one is outdated.
		time.Sleep(5 * time.Second)
		s[0].set(mood{})
		s[1].set(mood{dead: true})
		synctest.Wait()
		expectStart(t, "a write that finds the fault", send(t, c, http.MethodPost, "/"), "a!")
	})
}

func TestAnOutageOfAllEndpointsFailsRequestsAtOnceAndHeals(t *testing.T) {
	withPlane(t, []mood{{dead: true}, {dead: true}}, func(t *testing.T, c *Cluster, s []*fakeServer) {
		began := time.Now()
		expectStart(t, "a read", send(t, c, http.MethodGet, "/"), "error: dial: connection refused")
		expectStart(t, "its wait", time.Since(began).String(), "0s")
		s[1].set(mood{})
		time.Sleep(3 * time.Second)
		expectStart(t, "afterwards", send(t, c, http.MethodGet, "/"), "b")
	})
}

func TestErrorsCountAgainstAnEndpointOnlyIfItFailsAReadOfOurOwn(t *testing.T) {
	withPlane(t, make([]mood, 2), func(t *testing.T, c *Cluster, s []*fakeServer) {
		for _, step := range []struct {
			mood
			want string
		}{{mood{}, "ready* ready"}, {mood{namespaces: 500}, "unready ready*"}} {
			s[0].set(step.mood)
			send(t, c, http.MethodGet, "/failing")
			time.Sleep(3 * time.Second)
			expectStart(t, "the endpoints", states(c), step.want)
		}
	})
}

func TestTheFirstEndpointThatIsReadyIsChosen(t *testing.T) {
	starting, hidden := mood{readyz: 403, namespaces: 403}, mood{namespaces: 403}
	for want, moods := range map[string][]mood{
		"down ready* ready":     {{dead: true}, {}, {}},
		"unready ready*":        {starting, {}},
		"ready* ready":          {hidden, hidden},
		"ready* unready":        {{readyz: 403}, starting},
		"down unready* unready": {{hung: true}, {readyz: 401}, {readyz: 401}},
		"ready* refused":        {{}, hidden},
	} {
		withPlane(t, moods, func(t *testing.T, c *Cluster, _ []*fakeServer) {
			expectStart(t, "the endpoints", states(c), want)
			if !c.Moved().IsZero() {
				t.Errorf("%s: the first choice counts as a move", want)
			}
		})
	}
}

func TestAnotherClusterIsRefusedByNameEvenAsTheLastResort(t *testing.T) {
	withPlane(t, []mood{{}, {uid: "other"}}, func(t *testing.T, c *Cluster, s []*fakeServer) {
		s[0].set(mood{dead: true})
		for _, m := range []mood{{uid: "other"}, {uid: "other", readyz: 500}, {namespaces: 403}} {
			s[1].set(m)
			time.Sleep(5 * time.Second)
			expectStart(t, "a write", send(t, c, http.MethodPost, "/"), "error")
		}
		expectStart(t, "the endpoints", states(c), "down* refused")
		expectStart(t, "the cause", c.Endpoints()[1].Error.Cause,
			"can't use the endpoint https://b.example.com: https://b.example.com is another cluster")

		s[0].set(mood{uid: "third"})
		time.Sleep(3 * time.Second)
		expectStart(t, "the one in use", send(t, c, http.MethodPost, "/"), "error: https://a.example.com is another cluster")
		s[1].set(mood{uid: "third"})
		time.Sleep(5 * time.Second)
		expectStart(t, "once all agree", send(t, c, http.MethodPost, "/")[1:], "!")
	})
}

func TestChecksOfHealthyEndpointsStayFew(t *testing.T) {
	withPlane(t, make([]mood, 2), func(t *testing.T, _ *Cluster, s []*fakeServer) {
		inUse, standby := s[0].count(""), s[1].count("")
		time.Sleep(time.Minute)
		expectStart(t, "requests in a minute", fmt.Sprint(s[0].count("")-inUse, s[1].count("")-standby, "."), "30 2.")
	})
}

func TestAnEndpointWithAnotherCAGetsNoRequest(t *testing.T) {
	var reached atomic.Bool
	good := serve(t, true, func(http.ResponseWriter, *http.Request) {})
	bad := serve(t, true, func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	var err error
	good.CAData, _, err = certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	good.BearerToken = "token"
	c := openSpec(t, Spec{Config: good, Endpoints: []string{bad.Host}})
	expectStart(t, "a read", send(t, c, http.MethodGet, "/"), "error: tls")
	if e := c.Endpoints()[0]; reached.Load() || e.State != "refused" || !strings.Contains(e.Error.Cause, bad.Host) {
		t.Errorf("reached: %v, with %+v", reached.Load(), e)
	}
}

func TestEndpointsThatCantBeTrustedOrUnderstoodAreRefused(t *testing.T) {
	named := rest.TLSClientConfig{ServerName: "kubernetes"}
	for want, c := range map[string]struct {
		tls       rest.TLSClientConfig
		endpoints []string
	}{
		"no way to check":    {rest.TLSClientConfig{}, []string{"https://a"}},
		"their certificates": {rest.TLSClientConfig{ServerName: "kubernetes", Insecure: true}, []string{"https://a"}},
		"number 1":           {named, []string{"http://a"}},
		"number 2":           {named, []string{"https://a", "https://me:password@b"}},
		"another path":       {named, []string{"https://a/other"}},
		"twice":              {named, []string{"https://a", "https://a/base/"}},
	} {
		config := &rest.Config{Host: "https://server/base", TLSClientConfig: c.tls}
		_, err := New(Spec{Config: config, Endpoints: c.endpoints}, Options{})
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "password") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClosingEndsARequestThatWaitsForTheFirstChoice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec, _ := startPlane(t, mood{hung: true})
		c := openSpec(t, spec)
		go func() {
			time.Sleep(time.Second)
			c.Close()
		}()
		if _, err := c.chooser.choose(t.Context()); !errors.Is(err, errClosed) {
			t.Error(err)
		}
	})
}

// An address can pass to another cluster of the same CA, which may well refuse the proxy.
func TestAStandbyMustShowAgainThatItIsThisCluster(t *testing.T) {
	for name, c := range map[string]struct {
		standby mood
		want    string
	}{
		"it hides its UID":            {mood{namespaces: 403}, "error"},
		"it rejects the proxy":        {mood{readyz: 401, namespaces: 401}, "error"},
		"it is starting":              {mood{readyz: 500, namespaces: 403}, "error"},
		"it is another, and unready":  {mood{readyz: 500, uid: "other"}, "error"},
		"it is this one, and unready": {mood{readyz: 500}, "b!"},
		"it is too busy to say":       {mood{namespaces: 429}, "b!"},
	} {
		withPlane(t, make([]mood, 2), func(t *testing.T, cluster *Cluster, s []*fakeServer) {
			s[1].set(c.standby)
			s[0].set(mood{dead: true})
			synctest.Wait()
			expectStart(t, name, send(t, cluster, http.MethodPost, "/"), c.want)
			s[1].set(mood{})
			time.Sleep(3 * time.Second)
			expectStart(t, name+", and then shows it", send(t, cluster, http.MethodPost, "/"), "b!")
		})
	}
}

func TestTheClustersUIDIsLearntAfterABusyOrUnreadyStart(t *testing.T) {
	for _, moods := range [][2]mood{{{namespaces: 429}, {}}, {{readyz: 500}, {readyz: 500}}} {
		withPlane(t, []mood{moods[0], {uid: "other"}}, func(t *testing.T, c *Cluster, s []*fakeServer) {
			s[0].set(moods[1])
			time.Sleep(3 * time.Second)
			s[0].set(mood{dead: true})
			synctest.Wait()
			expectStart(t, "a write", send(t, c, http.MethodPost, "/"), "error")
		})
	}
}

func TestAWatchIsToldAsTheAPIServerTellsIt(t *testing.T) {
	for uri, want := range map[string]bool{
		"/api/v1/pods?watch": true, "/api/v1/pods?watch=yes": true, "/apis/apps/v1/watch/deployments": true,
		"/api/v1/pods": false, "/api/v1/pods?watch=False": false, "/api/v1/namespaces/watch/pods?watch=0": false,
	} {
		if got := isWatch(request(t, http.MethodGet, uri, "")); got != want {
			t.Errorf("%s: got %v", uri, got)
		}
	}
}
