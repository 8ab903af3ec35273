package faults_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestConnectionsThatStopCarryingDataAreReplaced(t *testing.T) {
	t.Parallel()
	// Each case shortens one timer. The default of the silence timeout is longer than a test waits.
	for name, c := range map[string]struct {
		protocol bed.Protocol
		flag     string
	}{
		"HTTP2 by pings":   {bed.HTTP2, "--dead-connection-timeout=5s"},
		"HTTP1 by silence": {bed.HTTP1, "--silence-timeout=3s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRigOn(t, bed.Shared(t), relay.HTTPOptions{Protocol: c.protocol}, c.flag)
			cursor, own := r.watchBoth()
			r.create("before")
			r.sockets.Freeze()
			r.change("before")
			r.create("during")
			r.remove("before")
			r.expectSame(cursor, own)
			r.expectLoads(1)
			if c.protocol == bed.HTTP2 {
				// The reconnect was quick, but the time before it is enough for a restore.
				waitAtLeast(t, "audits", 1, func() int { return r.requests.Count(audits) })
			}
		})
	}
}

func TestASilentWatchOnALiveConnectionIsReplacedWithoutAList(t *testing.T) {
	r := newRig(t, "--silence-timeout=3s")
	cursor, own := r.watchBoth()

	// The watch that replaces the silent one never gets its headers.
	r.requests.Use(relay.Stall(relay.Watches(shared).First(1)), relay.Stall(relay.Watches(dedicated).First(1)))
	r.requests.SilenceWatches(bothWatches)
	r.create("withheld")
	r.expectSame(cursor, own)
	r.expectLoads(1)
}

func TestAConnectionThatSwallowsWatchesIsGivenUp(t *testing.T) {
	r := newRig(t, "--silence-timeout=2s")
	cursor := r.watch(shared, "")
	r.client.Watch(bed.Query(r.path("services"), "watch=true")) // keeps the connection in use
	r.waitWatching(shared, "services")
	connection := r.requests.Requests(relay.Watches(shared).And(asProxy))[0].Remote
	r.requests.Use(relay.Stall(relay.Watches(shared).And(func(request relay.Request) bool { return request.Remote == connection })))
	r.requests.CutWatches(relay.Watches(shared))
	r.create("missed")
	r.expectSame(cursor)
}

func TestAQuietWatchIsNoFault(t *testing.T) {
	r := newRig(t, "--silence-timeout=3s", "--max-staleness=4s")
	cursor, own := r.watchBoth()
	for _, resource := range both {
		waitAtLeast(t, "upstream watches of "+resource, 3, func() int { return r.requests.Count(relay.Watches(resource)) })
	}
	r.expectSame(cursor, own)
	r.expectLoads(1)
	expect(t, "audits", r.requests.Count(audits), 0)
}

func TestAConsumersStreamIsUnbrokenByEndsCutsAnd503s(t *testing.T) {
	r := newRig(t)
	cursor, own := r.watchBoth()
	breaks := []func(){
		func() { r.requests.EndWatches(bothWatches) },
		func() { r.requests.CutWatches(bothWatches) },
		func() { r.requests.FailWatches(bothWatches, http.StatusInternalServerError) },
		r.sockets.Cut,
	}
	for i := range 2 * len(breaks) {
		if i >= len(breaks) {
			r.requests.Use(relay.Answer(bothKinds.First(3), http.StatusServiceUnavailable))
		}
		name := fmt.Sprint("object-", i)
		r.create(name)
		breaks[i%len(breaks)]()
		r.change(name)
		r.remove(name)
		r.expectSame(cursor, own)
	}
	waitAtLeast(t, "upstream watches", 1+2*len(breaks), func() int { return r.requests.Count(relay.Watches(shared)) })
	r.expectLoads(1)
	expect(t, "complete lists of "+dedicated, r.requests.Count(relay.FullLists(dedicated)), 0)
}

func TestWatchesBeyondAConnectionsStreamLimitGetMoreConnections(t *testing.T) {
	t.Parallel()
	const count, perConnection = 100, 10
	r := newRigOn(t, bed.Shared(t), relay.HTTPOptions{MaxStreams: perConnection})
	path := from(r.path(dedicated), r.direct.List(r.path(dedicated)).Metadata.ResourceVersion)
	var watches []*bed.Watch
	for range count {
		watches = append(watches, r.client.Watch(path))
	}
	expect(t, "open upstream watches", r.requests.OpenWatches(dedicated), count)

	// No watch ends, so a call that waited for a free stream would never return.
	r.client.Create(r.path(dedicated), object("a", "first"))
	r.client.Object(r.path(dedicated) + "/a")
	for _, w := range watches {
		w.Expect(bed.Added, "a")
	}
}

func TestEventsArriveWholeWhateverTheirSizeAndWhereverTheCut(t *testing.T) {
	r := newRig(t)
	// The collections are empty, so only the headers can have made this return.
	cursor, own := r.watchBoth()
	next := func(eventType, name string) {
		t.Helper()
		for _, p := range []pair{cursor, own} {
			expectSameEvents(t, []bed.Event{p.Expect(eventType, name)}, []bed.Event{p.direct.Next()})
		}
	}
	r.createWith("tiny", "")
	next(bed.Added, "tiny")

	cutShared, cutDedicated := relay.Truncate(relay.Watches(shared).First(1)), relay.Truncate(relay.Watches(dedicated).First(1))
	r.requests.Filter(func(e *relay.Event) {
		cutShared(e)
		cutDedicated(e)
	})
	r.createWith("large", strings.Repeat("x", 900<<10*3/4)) // 900 KiB in base64
	next(bed.Added, "large")
	for _, resource := range both {
		expect(t, "upstream watches of "+resource, r.requests.Count(relay.Watches(resource)), 2)
	}
	r.expectSame(cursor, own)
	r.expectLoads(1)
}
