package faults_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// takeDown returns once the proxy knows that the cluster is gone.
func (r *rig) takeDown() {
	r.t.Helper()
	r.sockets.Refuse()
	bed.WaitFor(r.t, "the cluster's state", "down", func() string { return reportOf(r.proxy).State })
}

var ageWarning = regexp.MustCompile(`^299 - ".*out of contact.* (\w+) old"$`)

func ageOf(t *testing.T, response *bed.Response) time.Duration {
	t.Helper()
	bed.Check(t, response.Err())
	expect(t, "the reason", response.Reason(), "old-data")
	match := ageWarning.FindStringSubmatch(response.Header.Get("Warning"))
	if match == nil {
		t.Fatalf("no age in the warnings %q", response.Header.Values("Warning"))
	}
	age, err := time.ParseDuration(match[1])
	bed.Check(t, err)
	return age
}

func TestInAnOutageOnlyReadsThatAcceptOldDataAreServed(t *testing.T) {
	r := newRig(t)
	r.create("a")
	cursor, own := r.watchBoth()
	path, began := r.path(shared), time.Now()
	r.takeDown()
	r.waitStream("reconnecting")
	noticed := time.Now()
	r.create("b")

	version := cursor.list.Metadata.ResourceVersion
	refused := []string{
		path, path + "?limit=500", path + "?resourceVersion=" + version, path + "/a", path + "?watch=true",
		path + "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
		r.path(dedicated) + "?resourceVersion=0", from(r.path(dedicated), version),
		r.path("services") + "?resourceVersion=0", r.path("nosuchthings"), "/api/v1", "/apis", "/version",
	}
	throughout(t, 2*time.Second, func() (err error) {
		for _, path := range refused {
			err = errors.Join(err, unavailable(ask(t, r.client, path)))
		}
		return err
	})
	for _, user := range []bed.User{bed.Stranger, bed.Shared(t).NewUser()} {
		bed.Check(t, unavailable(ask(t, r.proxy.Client(user), path+"?resourceVersion=0")))
	}

	least := time.Since(noticed) - time.Second
	old, oldWatch := r.client.Get(path+"?resourceVersion=0"), r.client.Watch(from(path, "0"))
	for _, response := range []*bed.Response{old, oldWatch.Response} {
		if age := ageOf(t, response); age < least || age > time.Since(began)+bed.Patience {
			t.Errorf("the data is said to be %v old, after an outage of %v", age, time.Since(began))
		}
	}
	var list bed.List
	old.Decode(t, &list)
	bed.Check(t, bed.NewState(list).Diff(cursor.list))
	oldWatch.Expect(bed.Added, "a")

	r.sockets.Heal()
	oldWatch.Expect(bed.Added, "b")
	r.expectSame(cursor, own)
	r.waitStream("live")
	expect(t, "the warning after the outage", r.client.Get(path+"?resourceVersion=0").Header.Get("Warning"), "")
	r.expectLoads(1)
}

func TestPastMaxStalenessWatchesGetAnErrorAndNewReads503(t *testing.T) {
	r := newRig(t, "--max-staleness=3s")
	cursor, own := r.watchBoth()
	informers := []*bed.Consumer{r.client.Reflect(r.path(shared)), r.client.Reflect(r.path(dedicated))}
	began := time.Now()
	r.takeDown()
	r.create("a")
	for _, p := range []pair{cursor, own} {
		expect(t, "changes before the error", outline(expectError(t, p.Watch, http.StatusServiceUnavailable, "--max-staleness")), "")
		if lasted := time.Since(began); lasted < 3*time.Second {
			t.Errorf("the watch ended after only %v", lasted)
		}
	}
	r.waitStream("stale")
	path := r.path(shared)
	for _, path := range []string{path + "?resourceVersion=0", from(path, "0"), from(path, cursor.list.Metadata.ResourceVersion)} {
		bed.Check(t, unavailable(ask(t, r.client, path)))
	}

	r.sockets.Heal()
	for _, informer := range informers {
		informer.WaitConverged(r.direct)
		expect(t, "an informer's lists", informer.Stats().Lists, 1)
	}
	r.waitStream("live")
	r.expectLoads(1)
}

func TestMaxStalenessAlsoHoldsWhenOnlyTheWatchesFail(t *testing.T) {
	r := newRig(t, "--max-staleness=2s")
	cursor, own := r.watchBoth()
	// Each watch is accepted, and only its body says that it is no use. A server in that state is slow too.
	slow := before(relay.Lists("").And(bothKinds), func(request *http.Request) { bed.Sleep(request.Context(), time.Second) })
	r.requests.Use(relay.AnswerEvent(bothWatches, http.StatusTooManyRequests), slow)
	r.requests.CutWatches(bothWatches)
	for _, p := range []pair{cursor, own} {
		expectError(t, p.Watch, http.StatusServiceUnavailable, "--max-staleness", `cluster \"test\"`)
	}
}

// failWatchesSlowly has each upstream watch accepted, and failed only once it has counted as contact.
func (r *rig) failWatchesSlowly() {
	r.requests.Use(relay.Handle(bothWatches, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(w).Flush()
		bed.Sleep(request.Context(), time.Second)
		_, _ = w.Write(relay.Status{Code: http.StatusGatewayTimeout}.Event())
	})))
	r.requests.CutWatches(bothWatches)
}

func TestAStreamWhoseWatchesFailSlowlyListsAgain(t *testing.T) {
	r := newRig(t)
	cursor := r.watch(shared, "")
	r.failWatchesSlowly()
	r.create("missed")
	cursor.Expect(bed.Added, "missed")
}

func TestADedicatedWatchThatFailsSlowlyIsStillHeldToMaxStaleness(t *testing.T) {
	r := newRig(t, "--max-staleness=3s")
	own := r.watch(dedicated, "")
	r.failWatchesSlowly()
	expectError(t, own.Watch, http.StatusServiceUnavailable, "--max-staleness")
}

func TestWithNoMaxStalenessWatchesOutlastAnOutageWhoseAuditIsRetried(t *testing.T) {
	r := newRig(t, "--max-staleness=0", "--authorization-ttl=1s", "--not-found-timeout=1s")
	cursor, own := r.watchBoth()
	r.takeDown()
	r.create("a")
	throughout(t, 4*time.Second, func() error { return r.client.Probe(r.path(shared) + "?resourceVersion=0") })
	r.requests.Use(relay.Answer(audits.First(1), http.StatusTooManyRequests))
	r.sockets.Heal()
	r.expectSame(cursor, own)
	r.expectLoads(1)
	waitAtLeast(t, "audits after a long outage", 2, func() int { return r.requests.Count(audits) })
}

func TestAPassing404DeletesNothingAndIsNotRemembered(t *testing.T) {
	r := newRig(t, "--not-found-timeout=10m")
	r.create("a")
	cursor, own := r.watchBoth()
	unseen := r.path("services")
	r.interrupt(http.StatusNotFound)
	r.requests.Use(relay.Answer(bothKinds, http.StatusNotFound), relay.Answer(relay.Path("/api/v1", unseen), http.StatusNotFound))
	r.waitStream("reconnecting")
	r.change("a")

	// This starts a second stream, whose one list fails.
	bed.Check(t, unavailable(ask(t, r.client.With("Accept", "application/vnd.kubernetes.protobuf"), r.path(shared))))
	throughout(t, time.Second, func() error {
		ask(t, r.client, unseen)
		return errors.Join(unavailable(ask(t, r.client, r.path(shared))), unavailable(ask(t, r.client, from(r.path(shared), ""))))
	})
	r.requests.Use()
	r.expectSame(cursor, own)
	r.expectLoads(2)
	expect(t, "the source of a kind first asked for during the 404s", r.client.Get(unseen+"?resourceVersion=0").Source(), "cache")
}

func TestALasting404EndsWatchesAndThenIsTheAnswer(t *testing.T) {
	r := newRig(t, "--not-found-timeout=1s")
	r.create("a")
	cursor, own := r.watchBoth()
	r.interrupt(http.StatusNotFound)
	for resource, p := range map[string]pair{shared: cursor, dedicated: own} {
		expect(t, "the last events of "+resource, expectCleanEnd(t, p.Watch), "")
		expect(t, "the answer to the retry", ask(t, r.client, from(r.path(resource), p.list.Metadata.ResourceVersion)).Code, http.StatusNotFound)
	}
	r.requests.Use()
	r.cached(r.path(shared))
}

func TestALastingRefusalOfTheProxyMovesWatchersToTheirOwnWatchesAndBack(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			r := newRig(t, "--not-found-timeout=1s")
			r.create("a")
			all, picked := r.watch(shared, ""), r.watch(shared, "picked%3Dyes")
			r.requests.Use(relay.Answer(asProxy.And(func(r relay.Request) bool { return r.Path != "/version" || code == http.StatusUnauthorized }), code))
			r.requests.CutWatches(asProxy)
			r.change("a", "picked=yes")
			r.expectSame(all, picked)
			r.waitStream("refused")
			expect(t, "dedicated watchers", watchers(r.proxy, "dedicated"), 2)
			list := r.client.Get(r.path(shared) + "?resourceVersion=0")
			expect(t, "a list meanwhile", fmt.Sprint(list.Code, " ", list.Reason()), "200 proxy-not-allowed")

			r.requests.Use()
			bed.WaitFor(t, "watchers on the cache", 2, func() int {
				r.change("a")
				return watchers(r.proxy, "cache")
			})
			bed.WaitFor(t, "open upstream watches", 1, func() int { return r.requests.OpenWatches(shared) })
			r.remove("a")
			r.expectSame(all, picked)
		})
	}
}

func TestThrottledWatchesAreNotRetriedEarly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		retryAfter, refusals int
		pause                time.Duration
	}{
		"with Retry-After": {1, 1, time.Second},
		"without":          {0, 2, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			cursor, own := r.watchBoth()
			throttle := relay.Status{Code: http.StatusTooManyRequests, RetryAfter: c.retryAfter}
			r.requests.Use(relay.Handle(relay.Watches(shared).First(int64(c.refusals)), throttle),
				relay.Handle(relay.Watches(dedicated).First(int64(c.refusals)), throttle))
			r.requests.CutWatches(bothWatches)
			r.expectSame(cursor, own)

			for _, resource := range both {
				requests, refusals := r.requests.Requests(relay.Resource(resource)), 0
				for i, request := range requests {
					if request.Code != http.StatusTooManyRequests {
						continue
					}
					refusals++
					if pause := requests[i+1].Time.Sub(request.Time); pause < c.pause {
						t.Errorf("%s came %v after a 429", requests[i+1].URI, pause)
					}
				}
				expect(t, "429s for "+resource, refusals, c.refusals)
			}
			r.expectLoads(1)
		})
	}
}
