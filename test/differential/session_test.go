package differential_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	fromSession   = "cache/session"
	behindSession = "forward/behind-session"
)

// sessionRig is a proxy with session reads, whose streams a test can hold up namespace by namespace.
type sessionRig struct {
	rig
	// held has a channel for each namespace whose events are kept back.
	held *sync.Map
}

func startSession(t *testing.T) sessionRig {
	t.Helper()
	r := sessionRig{start(t, "--session-reads=*", "--merge-namespaces=0"), new(sync.Map)}
	r.link.Filter(func(e *relay.Event) {
		release, held := r.held.Load(e.Request.Namespace)
		if held {
			relay.Withhold(relay.Any, release.(chan struct{}))(e)
		}
	})
	return r
}

func (r sessionRig) hold(namespace string) (release func()) {
	released := make(chan struct{})
	r.held.Store(namespace, released)
	return func() { close(released) }
}

// awaitSession waits until a path is a session read.
func (r sessionRig) awaitSession(t *testing.T, path string) {
	t.Helper()
	awaitOrigin(t, fromSession, func() *bed.Response { return r.proxied.get(t, plainJSON, path) })
}

// expectCurrent compares the GETs of some objects, and then their list, with the cluster's.
func (r sessionRig) expectCurrent(t *testing.T, path string, names ...string) {
	t.Helper()
	for _, name := range names {
		object := path + "/" + name
		expectSameAnswer(t, object, r.proxied.get(t, plainJSON, object), r.direct.get(t, plainJSON, object))
	}
	r.expectCurrentList(t, path)
}

func (r sessionRig) expectCurrentList(t *testing.T, path string) {
	t.Helper()
	if err := bed.NewState(r.proxied.For(t).List(path)).Diff(r.direct.For(t).List(path)); err != nil {
		t.Errorf("the list of %s: %v", path, err)
	}
}

func TestSessionReadsEqualTheServersAndSendItNothing(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	namespace := r.direct.NewNamespace()
	path := podTemplates.path(namespace)
	for _, name := range []string{"a", "b", "c"} {
		r.direct.Create(path, podTemplates.object(name, name))
	}
	for _, f := range cachedFormats {
		// A GET starts the stream, for consumers that never list.
		got := awaitOrigin(t, fromSession, func() *bed.Response { return r.proxied.get(t, f, path+"/a") })
		expectSameAnswer(t, f.name, got, r.direct.get(t, f, path+"/a"))
	}

	// These leave the floor where the stream is, or where its events take it.
	writer := r.proxied.With("Accept", table.accept)
	writer.Must(http.MethodPatch, path+"/a", podTemplates.object("a", "written"))
	writer.Must(http.MethodPatch, path+"/b", bed.Map{})
	writer.Must(http.MethodPost, path+"?dryRun=All", podTemplates.object("dry", ""))
	r.proxied.With("Accept", protobuf.accept).Must(http.MethodPost, path, podTemplates.object("d", "b"))
	r.proxied.Delete(path + "/c")
	r.awaitSession(t, path+"/d")
	r.awaitSession(t, path)

	reads := relay.Resource("podtemplates").And(relay.Token(bed.Admin.Token))
	before := r.link.Count(reads)
	for _, parameters := range []string{"", "labelSelector=tier=b"} {
		got := r.proxied.list(t, plainJSON, query(path, parameters))
		expectOrigin(t, parameters, got, fromSession)
		expectClusterAtItsVersion(t, r.direct, plainJSON, query(path, parameters), got)
	}
	first := r.proxied.List(query(path, "limit=2"))
	rest := r.proxied.List(query(path, "limit=2", "continue="+first.Metadata.Continue))
	expectEqual(t, "the pages", fmt.Sprint(first.Names(), rest.Names()), "[a b] [d]")
	r.expectCurrent(t, path, "a", "b", "d")
	expectEqual(t, "reads that reached the cluster", r.link.Count(reads)-before, 0)
	expectOrigin(t, "a deleted object", r.proxied.get(t, plainJSON, path+"/c"), notHeld)
}

func TestSessionReadsHoldEveryKindOfWriteWhileTheStreamIsHeldUp(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	pods := kind{apiVersion: "v1", name: "Pod", resource: "pods", body: podBody}
	services := kind{apiVersion: "v1", name: "Service", resource: "services", body: bed.Map{
		"spec": bed.Map{"type": "ExternalName", "externalName": "example.com"},
	}}
	controllers := kind{apiVersion: "v1", name: "ReplicationController", resource: "replicationcontrollers", body: bed.Map{
		"spec": bed.Map{"selector": bed.Map{"a": "b"}, "template": podBody.With(bed.Map{"metadata": bed.Map{"labels": bed.Map{"a": "b"}}})},
	}}
	finalizers := func(names ...string) bed.Map { return bed.Map{"metadata": bed.Map{"finalizers": names}} }
	binding := bed.Map{"apiVersion": "v1", "kind": "Binding", "metadata": bed.Map{"name": "a"}, "target": bed.Map{"name": "none"}}
	eviction := bed.Map{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": bed.Map{"name": "a"}}
	change := podTemplates.object("a", "changed")

	for name, c := range map[string]struct {
		kind           kind
		method, suffix string
		body           any
		accept         string
		// terminating gives the object a finalizer, and deletes it, beforehand.
		terminating bool
	}{
		"create":                      {kind: podTemplates, method: "POST", body: podTemplates.object("b", "")},
		"patch, answered in protobuf": {kind: podTemplates, method: "PATCH", suffix: "/a", body: change, accept: protobuf.accept},
		"patch, answered as a Table":  {kind: podTemplates, method: "PATCH", suffix: "/a", body: change, accept: table.accept},
		"patch, answered in YAML":     {kind: podTemplates, method: "PATCH", suffix: "/a", body: change, accept: "application/yaml"},
		"patch by an escaped name":    {kind: podTemplates, method: "PATCH", suffix: "/%61", body: change},
		"delete with a Status":        {kind: configMaps, method: "DELETE", suffix: "/a", accept: protobuf.accept},
		"delete with the object":      {kind: services, method: "DELETE", suffix: "/a"},
		"delete with an idle dryRun":  {kind: configMaps, method: "DELETE", suffix: "/a?dryRun=All", body: bed.Map{"gracePeriodSeconds": 0}},
		"deletecollection":            {kind: podTemplates, method: "DELETE"},
		"the last finalizer":          {kind: podTemplates, method: "PATCH", suffix: "/a", body: finalizers(), terminating: true},
		"status":                      {kind: pods, method: "PATCH", suffix: "/a/status", body: bed.Map{"status": bed.Map{"message": "m"}}},
		"scale":                       {kind: controllers, method: "PATCH", suffix: "/a/scale", body: bed.Map{"spec": bed.Map{"replicas": 3}}},
		"eviction":                    {kind: pods, method: "POST", suffix: "/a/eviction", body: eviction},
		"binding":                     {kind: pods, method: "POST", suffix: "/a/binding", body: binding},
		"the bindings resource":       {kind: pods, method: "POST", suffix: "bindings", body: binding},
	} {
		// A forwarded read raises the floor too, so a GET and a list must each be the first after a write.
		for _, names := range [][]string{{"a", "b"}, nil} {
			t.Run(fmt.Sprintf("%s, then %d GETs", name, len(names)), func(t *testing.T) {
				direct := r.direct.For(t)
				namespace := direct.NewNamespace()
				path := c.kind.path(namespace)
				direct.Create(path, c.kind.object("a", ""))
				if c.terminating {
					direct.Patch(path+"/a", finalizers("example.com/wait"))
					direct.Delete(path + "/a")
				}
				r.awaitSession(t, path+"/a")
				before := direct.List(path)

				defer r.hold(namespace)()
				target := path + c.suffix
				if c.suffix == "bindings" {
					target = bed.Collection("v1", c.suffix, namespace)
				}
				r.proxied.For(t).With("Accept", c.accept).Must(c.method, target, c.body)
				if bed.NewState(before).Diff(direct.List(path)) == nil {
					t.Fatal("the write changed nothing")
				}
				r.expectCurrent(t, path, names...)
			})
		}
	}
}

func TestSessionReadsMissOthersWritesButNeverGoBackInTime(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	for name, c := range map[string]struct {
		deletes bool
		// show is a read that the cluster, or a stream that isn't held up, answers.
		show func(t *testing.T, path string)
	}{
		"a forwarded GET":  {false, func(t *testing.T, path string) { r.proxied.get(t, table, path+"/a") }},
		"a forwarded 404":  {true, func(t *testing.T, path string) { r.proxied.get(t, table, path+"/a") }},
		"a forwarded list": {true, func(t *testing.T, path string) { r.proxied.list(t, table, path) }},
		"another stream":   {true, func(t *testing.T, path string) { r.proxied.list(t, protobuf, query(path, atZero)) }},
		"a conflict": {false, func(t *testing.T, path string) {
			stale := bed.Map{"metadata": bed.Map{"resourceVersion": "1"}}
			expectEqual(t, "code", r.proxied.For(t).Do(http.MethodPatch, path+"/a", stale).Code, http.StatusConflict)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			direct := r.direct.For(t)
			namespace := direct.NewNamespace()
			path := podTemplates.path(namespace)
			old := direct.Create(path, podTemplates.object("a", ""))
			r.awaitSession(t, path+"/a")

			defer r.hold(namespace)()
			last := direct.Patch(path+"/a", podTemplates.object("a", "changed"))
			if c.deletes {
				direct.Delete(path + "/a")
				last = direct.Create(path, podTemplates.object("b", ""))
			}
			expectEqual(t, "the version while the stream lags", r.proxied.For(t).Object(path+"/a").ResourceVersion, old.ResourceVersion)
			// The server's own cache, from which a new stream may load, has the change.
			r.direct.awaitVersion(t, plainJSON, path, last.ResourceVersion)
			c.show(t, path)
			expectOrigin(t, "the next GET", r.proxied.get(t, plainJSON, path+"/a"), behindSession)
			r.expectCurrent(t, path, "a")
		})
	}
}

func TestSessionReadsHoldAWriteThroughTheOtherGroupOfEvents(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	namespace := r.direct.NewNamespace()
	core, grouped := bed.Collection("v1", "events", namespace), bed.Collection("events.k8s.io/v1", "events", namespace)
	r.direct.Create(core, bed.Map{"metadata": bed.Map{"name": "a"}, "involvedObject": bed.Map{"namespace": namespace}})
	r.awaitSession(t, grouped+"/a")
	defer r.hold(namespace)()
	r.proxied.Patch(core+"/a", bed.Map{"message": "changed"})
	r.expectCurrent(t, grouped, "a")
}

func TestSessionReadsAreForwardedAfterAWriteWhoseOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	namespace := r.direct.NewNamespace()
	path, elsewhere := podTemplates.path(namespace), podTemplates.path(r.direct.NewNamespace())
	for _, collection := range []string{path, elsewhere} {
		r.direct.Create(collection, podTemplates.object("a", ""))
		r.awaitSession(t, collection+"/a")
	}
	patches := relay.Match(func(r relay.Request) bool { return r.Method == http.MethodPatch })

	r.link.Use(relay.Answer(patches, http.StatusUnprocessableEntity))
	r.proxied.Do(http.MethodPatch, path+"/a", bed.Map{})
	expectOrigin(t, "after a refusal", r.proxied.get(t, plainJSON, path+"/a"), fromSession)

	r.link.Use(relay.Answer(patches, http.StatusGatewayTimeout))
	r.proxied.Do(http.MethodPatch, path+"/a", bed.Map{})
	expectOrigin(t, "after a time-out", r.proxied.get(t, plainJSON, path+"/a"), behindSession)
	expectOrigin(t, "in another namespace", r.proxied.get(t, plainJSON, elsewhere+"/a"), fromSession)
}

func TestListsThatKeepEachOtherForwardedComeBackToTheCacheOnABusyCluster(t *testing.T) {
	t.Parallel()
	r := startSession(t)
	namespace := r.direct.NewNamespace()
	path := podTemplates.path(namespace)
	r.direct.Create(path, podTemplates.object("a", ""))
	r.awaitSession(t, path+"/a")
	r.proxied.Delete(path)

	var versions []uint64
	awaitOrigin(t, fromSession, func() *bed.Response {
		r.direct.Patch("/api/v1/namespaces/"+namespace, bed.Map{"metadata": bed.Map{"labels": bed.Map{"n": bed.UniqueName("n")}}})
		if oldServer && len(versions) > 0 {
			// Its bookmarks don't help, so the stream catches up only by a write that the proxy sees.
			bed.Sleep(t.Context(), time.Second)
			r.proxied.Create(path, podTemplates.object(bed.UniqueName("more"), ""))
		}
		answer := r.proxied.list(t, plainJSON, path)
		versions = append(versions, number(t, listMeta(t, answer).ResourceVersion))
		return answer
	})
	if len(versions) < 2 || !slices.IsSorted(versions) {
		t.Errorf("the lists had the versions %v, which should be several and in order", versions)
	}
}
