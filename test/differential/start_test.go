package differential_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var (
	configMaps = kind{apiVersion: "v1", name: "ConfigMap", resource: "configmaps"}
	secrets    = kind{apiVersion: "v1", name: "Secret", resource: "secrets", body: bed.Map{"stringData": bed.Map{"key": "value"}}}
)

// fill creates the objects, and returns the version of the last once the server's watch cache has it.
func (r rig) fill(t *testing.T, k kind, path string, names ...string) (version string) {
	t.Helper()
	for _, name := range names {
		version = r.direct.Create(path, k.object(name, "web")).ResourceVersion
	}
	r.direct.awaitVersion(t, plainJSON, path, version)
	return version
}

func expectExpired(t *testing.T, what string, w *bed.Watch) {
	t.Helper()
	events, err := w.Rest()
	if err != nil || len(events) == 0 || events[len(events)-1].Code() != http.StatusGone || slices.ContainsFunc(events, bed.Event.EndsInitialEvents) {
		t.Errorf("%s: got %.10v and %v, want a clean end after an ERROR with 410", what, events, err)
	}
}

func TestSecretsAreWatchedOnTheConsumersCredentialAndEqualTheServers(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := secrets.path(r.direct.NewNamespace())
	early := r.fill(t, secrets, path, "b")
	now := r.fill(t, secrets, path, "a")
	var pairs []pair
	for _, f := range formats {
		got := r.proxied.list(t, f, query(path, "resourceVersion=0"))
		expectOrigin(t, f.name, got, "forward/no-cache")
		expectSameList(t, f.name, got, r.direct.list(t, f, query(path, "resourceVersion=0")))
		for _, version := range []string{"", "resourceVersion=0", "resourceVersion=" + early, streaming, changesOnly} {
			over := []transport{http2, http1, webSocket}[len(pairs)%3]
			p := watchBoth(t, r.proxied, r.direct, over, f, path, version, now)
			expectOrigin(t, p.got.what, p.got.Response, "dedicated/no-cache")
			pairs = append(pairs, p)
		}
	}
	r.direct.Delete(path + "/b")
	last := r.direct.Patch(path+"/a", secrets.object("a", "db")).ResourceVersion
	for _, p := range pairs {
		p.expectSame(t, last)
	}
	expectEqual(t, "requests for Secrets with the proxy's credential", r.link.Count(byProxy(relay.Resource("secrets"))), 0)
}

func TestAWatchFromBeforeTheHistoryIsDedicatedUntilItJoinsTheStream(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	early := r.fill(t, configMaps, path, "a", "b")
	r.direct.Delete(path + "/a")
	r.fill(t, configMaps, path, "c")

	var pairs []pair
	for _, f := range formats {
		r.proxied.watch(t, http2, f, query(path, "resourceVersion=0")).close() // the stream's history begins here
		p := watchBoth(t, r.proxied, r.direct, http2, f, path, "resourceVersion="+early, "")
		expectOrigin(t, p.got.what, p.got.Response, "dedicated/before-history")
		pairs = append(pairs, p)
	}
	r.fill(t, configMaps, path, "d")
	bed.WaitFor(t, "shared watches", len(formats), r.sharedWatches)
	bed.WaitFor(t, "upstream watches", len(formats), func() int { return r.link.OpenWatches("configmaps") })
	last := r.fill(t, configMaps, path, "e")
	for _, p := range pairs {
		p.expectSame(t, last)
	}
}

func TestAWatchFromInsideAGapGetsTheClustersEventsAndNotTheDifference(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	r.fill(t, configMaps, path, "stays")
	open := r.proxied.Watch(query(path, "resourceVersion=0"))
	open.Expect(bed.Added, "stays")

	r.link.Use(relay.Answer(byProxy(relay.Lists("configmaps")), http.StatusServiceUnavailable))
	bed.WaitFor(t, "watches ended", 1, func() int { return r.link.FailWatches(relay.Watches("configmaps"), http.StatusGone) })
	bed.WaitFor(t, "upstream watches", 0, func() int { return r.link.OpenWatches("configmaps") })
	inside := r.fill(t, configMaps, path, "fleeting")
	r.direct.Delete(path + "/fleeting")
	r.fill(t, configMaps, path, "late")
	r.link.Use()
	open.Expect(bed.Added, "late")

	p := watchBoth(t, r.proxied, r.direct, http2, plainJSON, path, "resourceVersion="+inside, "")
	expectOrigin(t, p.got.what, p.got.Response, "dedicated/before-history")
	p.expectSame(t, r.fill(t, configMaps, path, "last"))
}

func TestAWatchFromAheadOfTheStreamWaitsAndOneFromAheadOfTheClusterExpires(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	path := configMaps.path(namespace)
	release := make(chan struct{})
	r.link.Filter(relay.Withhold(relay.Watches("configmaps"), release))
	r.proxied.Get(query(path, "resourceVersion=0"))

	ahead := r.fill(t, configMaps, path, "a", "b")
	resumed := watchBoth(t, r.proxied, r.direct, http2, plainJSON, path, "resourceVersion="+ahead, ahead)
	listed := watchBoth(t, r.proxied, r.direct, http2, plainJSON, path, streaming+"&resourceVersion="+ahead, ahead)
	last := r.fill(t, configMaps, path, "c")
	close(release)
	for _, p := range []pair{resumed, listed} {
		expectOrigin(t, p.got.what, p.got.Response, shared)
		p.expectSame(t, last)
	}

	for _, k := range []kind{configMaps, secrets} {
		for _, form := range []string{"", streaming} {
			future := query(k.path(namespace), form, "resourceVersion="+futureVersion)
			expectExpired(t, future, r.proxied.Watch(future))
		}
	}
}

func TestAStreamingListFromAnOldVersionGetsTheWholeState(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "b", "a")
	var pairs []pair
	for _, version := range []string{"0", "1", now} {
		pairs = append(pairs, watchBoth(t, r.proxied, r.direct, http2, protobuf, path, streaming+"&resourceVersion="+version, now))
	}
	last := r.fill(t, configMaps, path, "c")
	for _, p := range pairs {
		expectOrigin(t, p.got.what, p.got.Response, shared)
		p.expectSame(t, last)
	}
}

func TestAConsumerThatDropsAmongTheInitialEventsResumesAndConverges(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	// In key order, a resume from the first would lose all the others.
	names := []string{"d", "c", "b", "a"}
	r.fill(t, configMaps, path, names...)
	for taken := 1; taken <= len(names); taken++ {
		state := bed.NewState(bed.List{})
		apply := func(w *bed.Watch, count int) {
			defer w.Close()
			for _, e := range w.Take(count) {
				bed.Check(t, state.Apply(e))
			}
		}
		apply(r.proxied.Watch(path), taken)
		apply(r.proxied.Watch(query(path, "resourceVersion="+state.Version)), len(names)-taken)
		bed.Check(t, state.Diff(r.direct.List(path)))
	}
}

func TestAConsumerThatSpinsOnAnExpiredVersionGetsTheServers410WithoutLoadingIt(t *testing.T) {
	t.Parallel()
	r := start(t)
	crd := r.direct.CreateCRD(bed.CRD{})
	path := query(crd.Path(""), "resourceVersion=1")
	expectExpired(t, "direct", r.direct.Watch(path))
	expectExpired(t, "the first try", r.proxied.Watch(path))
	bed.WaitFor(t, "the stream's watches", 1, func() int { return r.link.OpenWatches(crd.Plural) })
	before := r.link.Count(relay.Resource(crd.Plural))
	for range 20 {
		expectExpired(t, "a later try", r.proxied.Watch(path))
	}
	expectEqual(t, "upstream requests", r.link.Count(relay.Resource(crd.Plural)), before)
}

func TestStreamingListsAreCompleteWhenTheClusterHasNone(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.link.Use(relay.Answer(relay.Any.With("sendInitialEvents"), http.StatusUnprocessableEntity))
	r.link.Filter(relay.Swallow(relay.Any, bed.Bookmark))
	namespace := r.direct.NewNamespace()
	for source, k := range map[string]kind{"cache": configMaps, "dedicated": secrets} {
		path := k.path(namespace)
		r.fill(t, k, path, "a", "b")
		w := r.proxied.Watch(query(path, streaming))
		expectEqual(t, "source", w.Source(), source)
		state := bed.NewState(bed.List{})
		for _, e := range w.Until(bed.Event.EndsInitialEvents) {
			bed.Check(t, state.Apply(e))
		}
		bed.Check(t, state.Diff(r.direct.List(path)))
		r.fill(t, k, path, "c")
		w.Expect(bed.Added, "c")
	}
}

func TestTimeoutSecondsEndsAWatchCleanlyAtAVersionToResumeFrom(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "a")
	w := r.proxied.watch(t, http1, protobuf, query(path, "allowWatchBookmarks=true&timeoutSeconds=1&timeout=1s"))
	var last event
	for e, err := w.poll(t); !errors.Is(err, io.EOF); e, err = w.poll(t) {
		bed.Check(t, err)
		last = e
	}
	if last.kind != bed.Bookmark || last.version < number(t, now) {
		t.Errorf("the watch ended with %s, want a bookmark at or past %s", last, now)
	}
}
