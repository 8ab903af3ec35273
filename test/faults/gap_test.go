package faults_test

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// gap keeps the writes from the stream, and then expires its version.
func (r *rig) gap(writes func()) {
	r.t.Helper()
	r.interrupt(http.StatusServiceUnavailable)
	writes()
	r.expire(relay.Answer)
}

// expire ends an interruption with a 410 for the stream's next watch, and returns once the stream is watching again.
// Until then its watchers find no way of their own, which would take them off the stream.
func (r *rig) expire(answer func(relay.Match, int) relay.Middleware, others ...relay.Middleware) {
	r.t.Helper()
	expired := answer(relay.Watches(shared).And(asProxy).First(1), http.StatusGone)
	noWay := relay.Answer(relay.Watches(shared).And(relay.Token(bed.Admin.Token)), http.StatusServiceUnavailable)
	loaded := r.requests.Count(loads(shared).And(served))
	r.requests.Use(append([]relay.Middleware{expired, noWay}, others...)...)
	waitAtLeast(r.t, "the stream's lists", loaded+1, func() int { return r.requests.Count(loads(shared).And(served)) })
	r.waitStream("live")
	r.requests.Use(others...)
}

var served relay.Match = func(r relay.Request) bool { return r.Code == http.StatusOK }

func isBookmark(event bed.Event) bool { return event.Type == bed.Bookmark }

// difference reads the events that close a gap: the next changes, and the bookmark after them.
func difference(w *bed.Watch) []bed.Event { return append(w.Take(1), w.Until(isBookmark)...) }

func TestAnUpstream410CostsOneListAndIsPassedOnOnlyByADedicatedWatch(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]func(relay.Match, int) relay.Middleware{"as a status": relay.Answer, "as an event": relay.AnswerEvent} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create("old")
			consumer, own := r.consume(r.path(shared)), r.watch(dedicated, "")
			r.interrupt(http.StatusServiceUnavailable)
			r.remove("old")
			r.create("new")
			r.expire(answer, answer(relay.Watches(dedicated), http.StatusGone))

			consumer.WaitConverged(r.direct)
			r.expectLoads(2)
			expect(t, "changes before the 410", outline(expectError(t, own.Watch, http.StatusGone)), "")
			// Argo CD would retry an HTTP 410 unchanged, so a new watch too is told in an event.
			expectError(t, r.client.Watch(from(r.path(dedicated), own.list.Metadata.ResourceVersion)), http.StatusGone)
		})
	}
}

func TestAGapIsClosedByDeletionsAtTheOldVersionAndThenChangesInOrder(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"changed", "deleted", "leaves", "recreated", "untouched"} {
		r.create(name, "picked=yes")
	}
	r.create("enters")
	all, picked := r.watch(shared, ""), r.watch(shared, "picked%3Dyes")
	var head string
	r.gap(func() {
		head = r.cachedVersion()
		r.create("created", "picked=yes")
		r.change("enters", "picked=yes")
		r.create("fleeting", "picked=yes")
		r.remove("recreated")
		r.create("recreated", "picked=yes")
		r.change("leaves", "picked=no")
		r.change("changed")
		r.remove("fleeting")
		r.remove("deleted")
	})

	for want, p := range map[string]pair{
		"DELETED deleted, DELETED recreated, ADDED created, MODIFIED enters, ADDED recreated, MODIFIED leaves, MODIFIED changed, BOOKMARK": all,
		"DELETED deleted, DELETED recreated, DELETED leaves, ADDED created, ADDED enters, ADDED recreated, MODIFIED changed, BOOKMARK":     picked,
	} {
		events, state := difference(p.Watch), bed.NewState(p.list)
		expect(t, "the difference", outline(events), want)
		for _, event := range events {
			bed.Check(t, state.Apply(event)) // which checks UIDs and the order of versions
			if event.Type == bed.Deleted {
				expect(t, "the version of "+event.String(), event.Object.ResourceVersion, head)
				expect(t, "the last label of "+event.String(), event.Object.Labels["picked"], "yes")
			}
		}
	}
	expect(t, "resets", r.resets(), 0)
}

// cachedVersion is the version of the shared stream, in contact or not.
func (r *rig) cachedVersion() string {
	r.t.Helper()
	return r.client.List(r.path(shared) + "?resourceVersion=0").Metadata.ResourceVersion
}

func TestAConsumerThatDropsAnywhereInAGapsDifferenceConvergesOrGets410(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		r.create(name)
	}
	first := r.watch(shared, "")
	r.gap(func() {
		r.change("a")
		r.create("f")
		r.create("fleeting")
		r.remove("b")
		r.change("c")
		r.remove("d")
		r.create("d")
		r.remove("fleeting")
		r.change("a")
		r.remove("e")
	})
	events := difference(first.Watch)
	mark := r.mark()
	now := r.direct.List(r.path(shared))

	for _, serverHasHistory := range []bool{true, false} {
		if !serverHasHistory {
			r.requests.Use(relay.AnswerEvent(relay.Watches(shared), http.StatusGone)) // the stream's own stays open
		}
		for received := range len(events) + 1 {
			state := bed.NewState(first.list)
			for _, event := range events[:received] {
				bed.Check(t, state.Apply(event))
			}
			insideGap := received > 0 && slices.Contains([]string{bed.Added, bed.Modified}, events[received-1].Type)
			w := r.client.Watch(from(r.path(shared), state.Version))
			if insideGap && !serverHasHistory {
				expect(t, "changes before the 410", outline(expectError(t, w, http.StatusGone)), "")
				continue
			}
			for _, event := range w.Until(named(mark)) {
				// The server's own history has steps that the difference left out.
				if err := state.Apply(event); err != nil && !insideGap {
					t.Errorf("after %s: %v", outline(events[:received]), err)
				}
			}
			if err := state.Diff(now); err != nil {
				t.Errorf("after %s: %v", outline(events[:received]), err)
			}
			w.Close()
		}
	}
}

func TestAConsumerWhoseVersionIsInsideAGapIsNotGivenTheDifference(t *testing.T) {
	r := newRig(t)
	r.watch(shared, "")
	r.requests.SilenceWatches(bothWatches)
	r.create("never-known-to-the-proxy")
	state := bed.NewState(r.direct.List(r.path(shared)))
	// The stream will try to reach that version by a new watch, which must not get there.
	streamWatches := relay.Watches(shared).And(asProxy)
	r.requests.Use(relay.Answer(streamWatches, http.StatusServiceUnavailable))
	waiting := r.client.Watch(from(r.path(shared), state.Version))
	expect(t, "the source", waiting.Source(), "cache")
	r.waitStream("reconnecting")

	r.interrupt(http.StatusServiceUnavailable)
	r.remove("never-known-to-the-proxy")
	r.expire(relay.Answer)
	waiting.Expect(bed.Deleted, "never-known-to-the-proxy")
}

func TestObjectsEnterAndLeaveASelectorAsOnTheServer(t *testing.T) {
	r := newRig(t)
	r.create("a")
	r.create("b", "picked=yes")
	pairs := []pair{r.watch(shared, "picked%3Dyes"), r.watch(shared, "picked!%3Dno"), r.watch(shared, "picked"), r.watch(dedicated, "picked%3Dyes")}
	for _, step := range []func(){
		func() { r.change("a", "picked=yes") },
		func() { r.change("a") },
		func() { r.change("a", "picked=no") },
		func() { r.change("a") },
		func() { r.requests.CutWatches(bothWatches) },
		func() { r.change("b", "picked=no") },
		func() { r.change("a", "picked=yes") },
		func() { r.remove("a") },
		func() { r.remove("b") },
	} {
		step()
	}
	r.expectSame(pairs...)
}

func TestAServerThatFindsEveryVersionTooLargeIsListedWithoutOne(t *testing.T) {
	r := newRig(t, "--drift-check-interval=1s")
	r.create("a")
	consumer := r.consume(r.path(shared))
	r.interrupt(http.StatusServiceUnavailable)
	r.change("a")
	r.create("b")
	withVersion := relay.Lists(shared).With("resourceVersion")
	r.requests.Forget()
	tooLarge := relay.Status{Code: http.StatusGatewayTimeout, Message: "Timeout: Too large resource version", RetryAfter: 1}
	r.expire(relay.Answer, relay.Handle(withVersion, tooLarge))
	consumer.WaitConverged(r.direct)
	expect(t, "loads that name a version", r.requests.Count(loads(shared).With("resourceVersion")), 0)

	// An audit has to name one. Its 504 is neither a rewind nor drift.
	waitAtLeast(t, "audits that got 504", 2, func() int {
		r.change("a")
		return r.requests.Count(withVersion.And(func(r relay.Request) bool { return r.Code == http.StatusGatewayTimeout }))
	})
	consumer.WaitConverged(r.direct)
	expect(t, "resets", r.resets(), 0)
}

func TestTheAuditFindsCountsAndMendsALostDeletion(t *testing.T) {
	r := newRig(t, "--drift-check-interval=1s")
	r.create("lost")
	informer, open := r.client.Reflect(r.path(shared)), r.watch(shared, "")

	// An audit that ran before the next event would take the watch for deaf, and mend that with no 410.
	release, held := make(chan struct{}), new(atomic.Bool)
	r.requests.Use(before(audits, func(request *http.Request) {
		held.Store(true)
		select {
		case <-release:
		case <-request.Context().Done():
		}
	}))
	bed.WaitFor(t, "an audit is held", true, held.Load)
	r.requests.Filter(relay.Swallow(relay.Watches(shared).And(asProxy).First(1), bed.Deleted))
	r.remove("lost")
	wrongAt := open.Expect(bed.Added, r.mark()).Object.ResourceVersion
	open.Expect(bed.Added, r.mark())
	close(release)

	expectError(t, open.Watch, http.StatusGone, "lost")
	expect(t, "resets for drift", r.resets("cause=drift", "resource="+shared), 1)
	informer.WaitConverged(r.direct)
	r.cached(r.path(shared))
	expectError(t, r.client.Watch(from(r.path(shared), wrongAt)), http.StatusGone)
}

func TestAMostRecentListFindsALostDeletionAtOnce(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {owned}} {
		r := newRigOn(t, bed.Shared(t), relay.HTTPOptions{}, args...)
		r.create("lost")
		open := r.watch(shared, "")
		r.requests.Filter(relay.Swallow(relay.Watches(shared), bed.Deleted))
		r.remove("lost")
		mark := r.mark()
		open.Expect(bed.Added, mark)
		open.Expect(bed.Added, r.mark())

		bed.Check(t, bed.NewState(r.client.List(r.path(shared))).Diff(r.direct.List(r.path(shared))))
		// If the stream can't be brought to the list's version, it lists again and gives the difference.
		open.Until(func(e bed.Event) bool {
			return e.Code() == http.StatusGone || e.Type == bed.Deleted && e.Object.Name == "lost"
		})
	}
}
