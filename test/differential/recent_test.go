package differential_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestFivePagedMostRecentListsOf5000ObjectsHaveTheLastWriteAndPullLittle(t *testing.T) {
	t.Parallel()
	const count, budget = 5000, 500 << 10
	r := start(t)
	path, elsewhere := r.seed(t, count), configMaps.path(r.direct.NewNamespace())
	r.proxied.Get(query(path, "resourceVersion=0&labelSelector=none"))
	loaded := r.link.Bytes(relay.Any)
	r.link.Forget()

	wantOrigins := []string{shared}
	if oldServer {
		// It sends the bookmark only if another test happens to write this resource.
		wantOrigins = append(wantOrigins, "forward/not-current", "forward/foreign-page")
	}
	for round := range 5 {
		name := fmt.Sprint("written-", round)
		r.direct.Create(path, podTemplates.object(name, "web"))
		// Now the cluster's version is one that no event of this resource has.
		r.direct.Create(elsewhere, configMaps.object(name, "web"))

		var items []byte
		for next := query(path, "limit=500"); next != ""; {
			page := r.proxied.list(t, plainJSON, next)
			expectOrigin(t, name, page, wantOrigins...)
			items = append(items, page.Body...)
			if next = listMeta(t, page).Continue; next != "" {
				next = query(path, "limit=500", "continue="+next)
			}
		}
		expectEqual(t, name+": items", bytes.Count(items, []byte(`"uid":`)), count+round+1)
		expectEqual(t, name+": the list has it", bytes.Contains(items, []byte(name)), true)
	}
	pulled := r.link.Bytes(relay.Any)
	t.Logf("loading the stream pulled %d bytes, and the five lists %d", loaded, pulled)
	if !oldServer && pulled >= budget {
		t.Errorf("the lists pulled %d bytes from upstream, want under %d", pulled, budget)
	}
}

// fillLarge makes a collection that is past the gzip threshold, and worth waiting for, in every format.
func (r rig) fillLarge(t *testing.T) (path string) {
	t.Helper()
	path = configMaps.path(r.direct.NewNamespace())
	var last bed.Object
	for i := range 3 {
		last = r.direct.Create(path, bed.Map{"metadata": bed.Map{"name": fmt.Sprint("large-", i), "annotations": bed.Map{"filler": strings.Repeat("x", 100_000)}}})
	}
	r.direct.awaitVersion(t, protobuf, path, last.ResourceVersion)
	return path
}

func TestOnlyVersionZeroIsOldWhileEventsAreHeldUp(t *testing.T) {
	t.Parallel()
	r := start(t)
	release := make(chan struct{})
	defer close(release)
	r.link.Filter(relay.Withhold(byProxy(relay.Watches("configmaps")), release))
	for _, path := range []string{configMaps.path(r.direct.NewNamespace()), r.fillLarge(t)} {
		r.proxied.Get(query(path, "resourceVersion=0"))
		written := r.direct.Create(path, configMaps.object("fresh", "web"))
		old := r.proxied.Get(query(path, "resourceVersion=0"))
		expectOrigin(t, "version 0", old, shared)
		expectEqual(t, "version 0 has the write, whose event is held up", bytes.Contains(old.Body, []byte(written.UID)), false)

		// Once a comparison has shown the stream to be silent, it lists again.
		for _, version := range []string{"", "limit=500", notOlderThan + written.ResourceVersion} {
			var list bed.List
			answer := r.proxied.Get(query(path, version))
			answer.Decode(t, &list)
			expectEqual(t, version+": the list has the write", slices.Contains(list.Names(), "fresh"), true)
		}
		for _, version := range []string{"allowWatchBookmarks=true", streaming, streaming + "&resourceVersion=" + written.ResourceVersion} {
			initial := r.proxied.Watch(query(path, version)).Until(bed.Event.EndsInitialEvents)
			expectEqual(t, version+": the state has the write", slices.ContainsFunc(initial, func(e bed.Event) bool { return e.Object.UID == written.UID }), true)
		}
	}
}

func TestLargeListsAreGzippedAsAskedAndKeepTheirFormats(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := query(r.fillLarge(t), "resourceVersion=0")
	var together sync.WaitGroup
	defer together.Wait()
	for _, f := range formats {
		together.Go(func() {
			t.Run(f.name, func(t *testing.T) {
				for offered, encoding := range map[string]string{"gzip": "gzip", "br, gzip": "gzip", "identity": "", "gzip;q=0": ""} {
					proxied, direct := r.proxied, r.direct
					proxied.Client, direct.Client = proxied.With("Accept-Encoding", offered), direct.With("Accept-Encoding", offered)
					got := proxied.list(t, f, path)
					expectEqual(t, offered, got.Header.Get("Content-Encoding"), encoding)
					expectEqual(t, offered+": from the cache", origin(got) == shared, f != table)
					expectSameList(t, offered, got, direct.list(t, f, path))

					small := query(path, "labelSelector=none")
					expectSameList(t, offered+", small", proxied.list(t, f, small), direct.list(t, f, small))
				}
			})
		})
	}
}
