package faults_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// One server has the flags of all these tests, and the writes fill the wait for the Events to expire.
func TestOnAServerWithFlags(t *testing.T) {
	t.Parallel()
	// The server gives one lease to the Events of a twentieth of their time to live, in whole seconds.
	auditLog := bed.WriteFile(t, "audit.log", nil)
	cluster := bed.StartCluster(t, "--goaway-chance=0.02", "--event-ttl=20s",
		"--audit-log-path="+auditLog, "--audit-policy-file="+bed.WriteFile(t, "policy.yaml", []byte(auditPolicy)))
	together(t, func() {}, map[string]scenario{
		"GOAWAY fails no write and repeats none":   func(t *testing.T, _ func()) { writesSurviveGoaway(t, cluster) },
		"Events that expire together all arrive":   func(t *testing.T, _ func()) { eventsExpireTogether(t, cluster) },
		"an audit amid such Events finds no drift": func(t *testing.T, _ func()) { auditAmidExpiries(t, cluster) },
		"no state is served from amid such Events": func(t *testing.T, _ func()) { readsAmidExpiries(t, cluster) },
		"the audit log traces a consumer":          func(t *testing.T, _ func()) { auditLogTraces(t, cluster, auditLog) },
	})
}

func writesSurviveGoaway(t *testing.T, cluster *bed.Cluster) {
	const writers, each = 8, 250
	sockets := relay.StartTCP(t, cluster.Endpoint)
	proxy := startProxy(t, sockets.Endpoint, "--write-loop=off")
	direct, client := bed.NewClient(t, cluster.Endpoint, bed.Admin), proxy.Client(bed.Admin)
	path := bed.ConfigMaps(direct.NewNamespace())
	consumer := client.Consume(path)

	// A create that was applied twice would answer 409.
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for i := range each {
				response, err := client.Try(http.MethodPost, path, bed.Map{"metadata": bed.Map{"name": fmt.Sprint(writer, "-", i)}})
				if err == nil {
					err = response.Err()
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writing.Wait()
	bed.WaitFor(t, "changes", writers*each, func() int { return consumer.Stats().Changes })
	consumer.WaitConverged(direct)
	if _, accepted := sockets.Connections(); accepted < 10 {
		t.Errorf("only %d connections were made, so the server sent few GOAWAYs", accepted)
	}
}

func (r *rig) createEvents(count int) {
	r.t.Helper()
	for i := range count {
		r.direct.Create(r.path("events"), bed.Map{
			"metadata": bed.Map{"name": fmt.Sprint("event-", i)}, "reason": "Tested", "involvedObject": bed.Map{"namespace": r.namespace},
		})
	}
}

// stopAmidExpiries gives the stream the first deletion of a version, and then nothing. It returns that version.
func (r *rig) stopAmidExpiries() string {
	r.t.Helper()
	var versions sync.Map
	var stuck atomic.Pointer[string]
	r.requests.Filter(func(e *relay.Event) {
		if _, repeated := versions.LoadOrStore(e.Object.ResourceVersion, true); repeated && e.Type == bed.Deleted {
			stuck.Store(&e.Object.ResourceVersion)
			<-e.Context.Done()
		}
	})
	r.createEvents(12)
	bed.WaitFor(r.t, "two Events have expired at one version", true, func() bool { return stuck.Load() != nil })
	return *stuck.Load()
}

func auditAmidExpiries(t *testing.T, cluster *bed.Cluster) {
	r := newRigOn(t, cluster, relay.HTTPOptions{}, "--drift-check-interval=2s")
	informer := r.client.Reflect(r.path("events"))
	r.stopAmidExpiries()
	informer.WaitConverged(r.direct)
	expect(t, "resets", r.resets(), 0)
}

func readsAmidExpiries(t *testing.T, cluster *bed.Cluster) {
	r := newRigOn(t, cluster, relay.HTTPOptions{})
	path := r.path("events")
	cursor := r.client.Watch(from(path, r.cached(path).Metadata.ResourceVersion))
	for version := r.stopAmidExpiries(); cursor.Next().Object.ResourceVersion != version; {
		continue
	}
	bed.WaitFor(t, "Events in the cluster", 0, func() int { return len(r.direct.List(path).Items) })

	response := ask(t, r.client, bed.Query(path, "resourceVersion=0"))
	var list bed.List
	response.Decode(t, &list)
	expect(t, "the list's reason", response.Reason(), "not-current")
	expect(t, "Events in the list", len(list.Items), 0)

	direct, fresh := r.direct.Watch(from(path, "0")), r.client.Watch(from(path, "0"))
	r.requests.Filter(nil)
	r.requests.CutWatches(relay.Any)
	r.createEvents(1)
	expectSameEvents(t, fresh.Take(1), direct.Take(1))
}

func eventsExpireTogether(t *testing.T, cluster *bed.Cluster) {
	const count = 12
	r := newRigOn(t, cluster, relay.HTTPOptions{})
	path := r.path("events")
	list := r.cached(path)
	watch := from(path, list.Metadata.ResourceVersion)
	direct, cursor := r.direct.Watch(watch), r.client.Watch(watch)
	own := startProxy(t, r.sockets.Endpoint, "--no-cache=events").Client(bed.Admin).Watch(watch + "&fieldSelector=reason%3DTested")
	expect(t, "the sources", cursor.Source()+" "+own.Source(), "cache dedicated")

	// Each upstream watch is cut halfway through each deletion, the first time that it comes.
	var cut sync.Map
	r.requests.Filter(func(e *relay.Event) {
		relay.Truncate(func(request relay.Request) bool {
			_, again := cut.LoadOrStore(request.Query.Get("fieldSelector")+e.Type+e.Object.UID, true)
			return e.Type == bed.Deleted && !again
		})(e)
	})
	r.createEvents(count)
	want := direct.Take(2 * count)
	expectSameEvents(t, cursor.Take(2*count), want)
	expectSameEvents(t, own.Take(2*count), want)
	expect(t, "resets", r.resets(), 0)

	// A later change shows that the last version's deletions are all there.
	r.createEvents(1)
	expect(t, "Events in the cache", len(r.cached(path).Items), 1)

	// A consumer that resumes at a version may have seen any part of its deletions, and so gets them all.
	for i := count; i+1 < len(want); i++ {
		if version := want[i].Object.ResourceVersion; version == want[i+1].Object.ResourceVersion {
			expectSameEvents(t, r.client.Watch(from(path, version)).Take(len(want)-i), want[i:])
			return
		}
	}
	t.Errorf("no two Events expired at one version: %v", want[count:])
}
