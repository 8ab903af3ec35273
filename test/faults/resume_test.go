package faults_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func (r *rig) waitAllOnOneStream(count int) {
	r.t.Helper()
	bed.WaitFor(r.t, "watchers on the cache", count, func() int { return watchers(r.proxy, "cache") })
	bed.WaitFor(r.t, "open upstream watches", 1, func() int { return r.requests.OpenWatches(shared) })
}

func TestAResumeFromBeforeTheHistoryBecomesACursor(t *testing.T) {
	r := newRig(t)
	r.create("a")
	path := from(r.path(shared), r.direct.List(r.path(shared)).Metadata.ResourceVersion)
	r.change("a")
	r.create("b")
	r.remove("a")
	r.cached(r.path(shared)) // a stream that the watch itself started would begin at its version

	p := pair{Watch: r.client.Watch(path), direct: r.direct.Watch(path)}
	expect(t, "the answer", p.Source()+" "+p.Reason(), "dedicated before-history")
	r.waitAllOnOneStream(1) // with no write to help it
	r.expectSame(p)
	r.expectLoads(1)
}

func TestAfterTheProxyRestartsConsumersResumeAndShareAgain(t *testing.T) {
	r := newRig(t)
	r.create("a")
	var informers []*bed.Consumer
	for range 5 {
		informers = append(informers, r.client.Reflect(r.path(shared)))
	}
	r.proxy.Kill()
	r.remove("a")
	r.create("b")
	r.proxy.Start()

	r.waitAllOnOneStream(len(informers))
	r.change("b")
	for _, informer := range informers {
		informer.WaitConverged(r.direct)
		expect(t, "an informer's lists", informer.Stats().Lists, 1)
	}
	r.expectLoads(2)
}

func TestAVersionAheadOfTheClusterGets410AndHarmsNobodyElse(t *testing.T) {
	r := newRig(t)
	cursor, own := r.watchBoth()
	for _, resource := range both {
		expectError(t, r.client.Watch(from(r.path(resource), "999999999")), http.StatusGone, "ahead of the cluster")
	}
	r.requests.CutWatches(bothWatches)
	r.expectSame(cursor, own)
	expect(t, "resets", r.resets(), 0)
}

func TestAVersionAheadOfOnlyTheStreamWaitsForIt(t *testing.T) {
	r := newRig(t)
	r.watch(shared, "")
	release := make(chan struct{})
	r.requests.Filter(relay.Withhold(bothWatches, release))
	r.create("before")
	path := from(r.path(shared), r.direct.List(r.path(shared)).Metadata.ResourceVersion)
	p := pair{Watch: r.client.Watch(path), direct: r.direct.Watch(path)}
	expect(t, "the source", p.Source(), "cache")
	r.create("after")
	close(release)
	r.expectSame(p)
}

// watchOnly returns a client whose user may watch Secrets but not list them, so that the state must come from the watch.
func (r *rig) watchOnly() *bed.Client {
	r.t.Helper()
	user := bed.Shared(r.t).NewUser()
	r.direct.Grant(user, r.namespace, bed.Allow(dedicated, "watch"))
	return r.proxy.Client(user)
}

func TestADedicatedWatchThatIsCutAmongTheServersInitialEventsGets410(t *testing.T) {
	r := newRig(t)
	// In key order the newest is first: a resume from its version would skip the others.
	for _, name := range []string{"c", "b", "a"} {
		r.create(name)
	}
	client := r.watchOnly()
	r.requests.Filter(func(e *relay.Event) { e.Cut = e.Request.Resource == dedicated && e.Object.Name == "b" })
	for _, query := range []string{"", "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"} {
		// A cut may take with it what was sent just before.
		got := outline(expectError(t, client.Watch(r.path(dedicated)+query), http.StatusGone, "initial events"))
		if got != "ADDED a" && got != "ADDED a, ADDED b" {
			t.Errorf("before the 410 came %s", got)
		}
	}

	// Once another sort of event has shown that they are over, it resumes.
	r.requests.Filter(nil)
	w := client.Watch(r.path(dedicated))
	w.Take(3)
	r.change("a")
	w.Expect(bed.Modified, "a")
	r.requests.CutWatches(bothWatches)
	r.remove("b")
	w.Expect(bed.Deleted, "b")
}

func TestADedicatedWatchWithNoVersionToResumeFromLosesNothingSilently(t *testing.T) {
	r := newRig(t)
	w := r.watchOnly().Watch(r.path(dedicated) + "?sendInitialEvents=false&resourceVersionMatch=NotOlderThan")
	r.interrupt(http.StatusServiceUnavailable)
	r.create("meanwhile")
	r.requests.Use()
	bed.Eventually(t, func() error {
		r.mark()
		event, err := w.Poll(bed.Patience / 100)
		if err == nil && event.Code() != http.StatusGone && event.Object.Name != "meanwhile" {
			t.Fatalf("the first event is %v", event)
		}
		return err
	})
}

func TestAStreamThatAResumingWatchStartsSoonAnswersListsAtAnyVersion(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {owned}} {
		r := newRigOn(t, bed.Shared(t), relay.HTTPOptions{}, args...)
		r.create("old")
		version := r.direct.List(r.path(shared)).Metadata.ResourceVersion
		r.direct.NewNamespace()
		r.client.Watch(from(r.path(shared), version))
		// The server's own bookmark would take a minute.
		bed.Within(t, 20*time.Second, func() error {
			if source := r.client.Get(r.path(shared) + "?resourceVersion=0").Source(); source != "cache" {
				return fmt.Errorf("a list comes from the %s", source)
			}
			return nil
		})
	}
}
