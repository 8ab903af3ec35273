package shim

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/settings"
)

const widgetsPath = "/apis/example.com/v1/widgets"

func TestGroupsAreWholeOrNotGiven(t *testing.T) {
	for _, path := range []string{crdsPath, "/apis/example.com", "/apis/apiextensions.k8s.io", "/api/v1"} {
		for _, code := range []int{429, 500, unreachable} {
			get(t, newShim(nil, nil), bareAPI().failing(path, code), "/apis").is(503, source.Shim)
		}
	}
	get(t, newShim(nil, nil), bareAPI().failing(crdsPath, 404), "/apis").is(503, source.Shim)
	get(t, newShim(nil, nil), bareAPI().failing(crdsPath, 403), "/apis").is(404, source.Forward)
	get(t, newShim(nil, nil), bareAPI().failing("/apis/example.com", 404), "/apis").is(200, source.Shim).has(group("example.com"))
}

func TestTheProxysCredentialOnlySuggestsGroups(t *testing.T) {
	s, limited := newShim(bareAPI(), nil), bareAPI().failing(crdsPath, 403)
	get(t, s, limited, "/apis").is(200, source.Shim).has("example.com/v1")
	get(t, newShim(bareAPI().failing("", 401), nil), limited, "/apis").is(503, source.Shim).has("own credential")
	get(t, s, limited.failing("/apis/example.com", 403), "/apis").is(200, source.Shim).lacks("example.com")
}

func TestConfiguredGroupsAreListedInOrderOfPreference(t *testing.T) {
	s := newShim(nil, func(c *settings.Cluster) { c.Shim.APIGroups = []string{"example.com/v1beta1", "example.com/v1"} })
	cluster := bareAPI().failing("", 404).failing("/apis/example.com/v1", 0)
	get(t, s, cluster, "/apis").is(200, source.Shim).has("v1beta1").has(`"preferredVersion":{"groupVersion":"example.com/v1",`)
}

func TestACoreGroupThatIsRefusedIsNotCalledEmpty(t *testing.T) {
	s, refused := newShim(bareAPI().with("/api/v1", "{}"), nil), bareAPI().failing("/api", 403).failing("/api/v1", 403)
	get(t, s, refused, "/api").is(403, source.Forward)
	get(t, s, refused, "/api/v1").is(403, source.Forward)
	get(t, s, bareAPI().with("/api/v1", "{}"), "/api").is(200, source.Shim).has(`"versions":["v1"]`)
}

func TestACoreGroupIsNotCalledEmptyOnAFailure(t *testing.T) {
	for _, path := range []string{"/api", "/api/v1"} {
		for _, code := range []int{401, 500, unreachable} {
			s := newShim(bareAPI().failing("", code), nil)
			get(t, s, bareAPI().failing("/api", 403).failing("/api/v1", 403), path).is(503, source.Shim).has("own credential")
			get(t, s, bareAPI(), path).is(200, source.Shim)
		}
	}
}

func TestACoreGroupThatWasServedIsNotCalledEmptyAtOnce(t *testing.T) {
	for _, first := range []string{"/api", "/api/v1"} {
		s := newShim(nil, nil)
		get(t, s, bareAPI().with("/api/v1", `{"groupVersion":"v1"}`), first).has(`"v1"`)
		get(t, s, bareAPI(), "/api").is(503, source.Shim)
		get(t, s, bareAPI(), "/api/v1").is(503, source.Shim)
	}
}

func TestACRDInABuiltInGroupIsListedOnce(t *testing.T) {
	const name = "coordination.k8s.io"
	cluster := bareAPI().with(crdsPath, `{"items":[{"metadata":{"name":"leases.`+name+`"}}]}`).with("/apis/"+name, group(name))
	for _, core := range []int{404, 0} {
		got := get(t, newShim(nil, nil), cluster.with("/api/v1", "{}").failing("/api/v1", core), "/apis").is(200, source.Shim)
		if strings.Count(got.body, group(name)) != 1 {
			t.Errorf("got %s", got.body)
		}
	}
}

func TestAConsumerThatIsRefusedTheCRDAPIStillGetsCustomGroups(t *testing.T) {
	limited := bareAPI().with("/api", "{}").with("/api/v1", "{}").with("/apis/apps", group("apps")).
		failing("/apis/apiextensions.k8s.io", 403).failing(crdsPath, 403)
	get(t, newShim(bareAPI(), nil), limited, "/apis").is(200, source.Shim).has("example.com/v1").lacks("apiextensions")
	get(t, newShim(bareAPI().failing(crdsPath, 404), nil), limited, "/apis").is(200, source.Shim).has("apps/v1")
	get(t, newShim(nil, nil), limited, "/apis").is(404, source.Forward)
}

func TestFilteringHonoursETagsAndGzip(t *testing.T) {
	s := newShim(nil, func(c *settings.Cluster) { c.Shim.Hide = settings.Resources{"pods"} })
	cluster := bareAPI().with("/api/v1", `{"padding":"`+strings.Repeat("x", 5000)+`","resources":[{"name":"pods"},{"name":"nodes"}]}`)
	filtered := get(t, s, cluster, "/api/v1", "If-None-Match", `"upstream"`, "Accept-Encoding", "br, gzip").is(200, source.Shim).has("nodes").lacks("pods")
	if filtered.Header.Get("Content-Encoding") != "gzip" {
		t.Error("the answer is not compressed")
	}
	get(t, s, cluster, "/api/v1", "If-None-Match", `"other", W/`+filtered.Header.Get("ETag")).is(304, source.Shim)
	if plain := get(t, s, cluster, "/api/v1", "Accept-Encoding", "gzip;q=0"); plain.Header.Get("Content-Encoding") != "" {
		t.Error("a refused encoding was used")
	}

	get(t, s, cluster, "/apis/example.com/v1", "If-None-Match", `"upstream"`).is(304, source.Forward)
	get(t, s, cluster, "/apis/example.com/v1", "Accept", "application/yaml").is(200, source.Forward)
	if cluster.count("/apis/example.com/v1", "application/yaml") != 1 {
		t.Error("a document that the filter leaves alone was not fetched in the consumer's form")
	}
	get(t, s, cluster.with("/api/v1", `{"resources":`), "/api/v1").is(503, source.Shim)
}

// surveyed runs a shim that hides what has been unlistable for a minute.
func surveyed(t *testing.T, cluster *fake, test func(*testing.T, *Shim)) {
	synctest.Test(t, func(t *testing.T) {
		s := newShim(cluster, func(c *settings.Cluster) { c.Shim.HideUnlistable = true })
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { s.Run(ctx) })
		defer running.Wait()
		defer cancel()
		test(t, s)
	})
}

func TestOnlyALastingFaultHidesAKind(t *testing.T) {
	for _, code := range []int{403, 405, 500, 503} {
		cluster := bareAPI().failing(widgetsPath, code)
		surveyed(t, cluster, func(t *testing.T, s *Shim) {
			time.Sleep(59 * time.Second)
			get(t, s, cluster, "/apis").has("example.com")
			time.Sleep(2 * time.Second)
			get(t, s, cluster, "/apis").lacks("example.com")

			// An outage changes nothing.
			cluster.failing("", unreachable)
			time.Sleep(time.Hour)
			get(t, s, cluster.failing("", 0), "/apis").lacks("example.com").has("apiextensions")

			cluster.failing(widgetsPath, 0)
			time.Sleep(30 * time.Second)
			get(t, s, cluster, "/apis").has("example.com")
		})
	}
}

func TestWhatIsNotAKindsOwnFaultHidesNothing(t *testing.T) {
	for name, cluster := range map[string]*fake{
		"404":                 bareAPI().failing(widgetsPath, 404),
		"401":                 bareAPI().failing(widgetsPath, 401),
		"429":                 bareAPI().failing(widgetsPath, 429),
		"a cut":               bareAPI().failing(widgetsPath, unreachable),
		"storage is down":     bareAPI().with("/apis", `{"groups":[`+group("example.com")+`]}`).failing(widgetsPath, 500),
		"a narrow credential": bareAPI().with("/apis", `{"groups":[`+group("example.com")+`]}`).failing(widgetsPath, 403),
	} {
		t.Run(name, func(t *testing.T) {
			surveyed(t, cluster, func(t *testing.T, s *Shim) {
				time.Sleep(10 * time.Minute)
				get(t, s, cluster, "/apis/example.com/v1").is(200, source.Forward).has("widgets")
			})
		})
	}
}

func TestEachPrefixIsSurveyedOnItsOwn(t *testing.T) {
	const prefix = "/clusters/root:team"
	cluster := bareAPI()
	for path, body := range bareAPI().bodies {
		cluster.with(prefix+path, body)
	}
	surveyed(t, cluster.failing(prefix+widgetsPath, 500), func(t *testing.T, s *Shim) {
		get(t, s, cluster, prefix+"/apis").has("example.com")
		time.Sleep(2 * time.Minute)
		get(t, s, cluster, prefix+"/apis").lacks("example.com")
		get(t, s, cluster, "/apis").has("example.com")
	})
}
