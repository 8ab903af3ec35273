package multicluster

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/fair/fairtest"
	"github.com/watchproxy/watchproxy/status"
)

const withBookmarks = "&allowWatchBookmarks=true"

var down = refusing(http.StatusServiceUnavailable)

func TestAWatchResumesInEveryClusterFromAListOrABookmark(t *testing.T) {
	inRig(t, func(r *rig) {
		list := r.get(things)
		r.c.emit("ADDED", "y")
		w := r.watch(list.Metadata.ResourceVersion, withBookmarks+"&timeoutSeconds=200")
		events := w.take()
		equal(r, events, "[ADDED c/y]")
		equal(r, events[0].Object.Metadata.ResourceVersion, "2")
		r.a.emit("DELETED", "x")
		equal(r, w.take(), "[DELETED a/x EOF]")

		r.b.emit("MODIFIED", "x")
		equal(r, r.watch(w.lastBookmark().ResourceVersion, "").take(), "[MODIFIED b/x]")
	})
}

func TestAnyOtherVersionGets410(t *testing.T) {
	inRig(t, func(r *rig) {
		good := positions{"a": "1", "b": "1"}.String()
		for _, version := range []string{
			"1", versionPrefix, good[:len(good)-2], good + "AA", good + "!",
			positions{"a": "1", "other": "1"}.String(), positions{"a": ""}.String(), positions{"a": "0"}.String(),
		} {
			equal(r, r.watch(version, withBookmarks).take(), "[ERROR 410 EOF]")
		}
	})
}

func TestHowAWatchBegins(t *testing.T) {
	inRig(t, func(r *rig) {
		const state, streaming = "[ADDED a/x ADDED b/x ADDED c/x]", "&resourceVersionMatch=NotOlderThan" + withBookmarks
		equal(r, r.watch("", "").take(), state)
		equal(r, r.watch("0", "").take(), state)
		equal(r, r.watch("", streaming+"&sendInitialEvents=false").take(), "[]")
		w := r.watch(positions{"a": "1"}.String(), streaming+"&sendInitialEvents=true")
		equal(r, w.take(), state)
		equal(r, w.lastBookmark().Annotations[metav1.InitialEventsAnnotationKey], "true")
		equal(r, w.lastBookmark().ResourceVersion, r.get(things).Metadata.ResourceVersion)
	})
}

func TestAnOutageDeletesNothingAndIsCaughtUpWith(t *testing.T) {
	for _, fault := range []http.HandlerFunc{down, refusing(http.StatusUnauthorized), hanging, saying("garbage ")} {
		inRig(t, func(r *rig) {
			w := r.watch(r.get(things).Metadata.ResourceVersion, withBookmarks)
			r.b.fail(fault)
			r.b.emit("ADDED", "meanwhile")
			r.a.emit("ADDED", "y")
			equal(r, w.take(), "[ADDED a/y]")
			equal(r, w.lastBookmark().ResourceVersion, positions{"a": "2", "b": "1", "c": "1"}.String())
			r.b.fail(nil)
			equal(r, w.take(), "[ADDED b/meanwhile]")
			equal(r, w.lastBookmark().Annotations, "map[]")
		})
	}
}

func TestBookmarksNameTheClustersThatAreMissing(t *testing.T) {
	inRig(t, func(r *rig) {
		w := r.watch(r.get(things).Metadata.ResourceVersion, withBookmarks)
		r.a.fail(down)
		r.c.setState(status.ClusterDown)
		equal(r, w.take(), "[]")
		equal(r, w.lastBookmark().Annotations[missingAnnotation], `["a","c"]`)
		r.b.setState(status.ClusterDegraded)
		r.c.setState(status.ClusterReady)
		equal(r, w.take(), "[]")
		equal(r, w.lastBookmark().Annotations[missingAnnotation], `["a","b"]`)
	})
}

func TestAClusterThatCannotCatchUpEndsTheWatchWith410(t *testing.T) {
	for _, fault := range []http.HandlerFunc{
		saying(`{"type":"ERROR","object":{"kind":"Status","code":410}}`),
		refusing(http.StatusGone), refusing(http.StatusNotFound), refusing(http.StatusForbidden),
	} {
		inRig(t, func(r *rig) {
			from := r.get(things).Metadata.ResourceVersion
			w := r.watch(from, "")
			r.b.fail(fault)
			events := w.take()
			equal(r, events, "[ERROR 410 EOF]")
			r.contains(events[0].Object.Message, `cluster "b"`)
			equal(r, r.watch(from, "").take(), "[ERROR 410 EOF]")
		})
	}
}

func TestAClusterThatWasLeftOutJoinsOnlyWhereNoResumeCanMissItsDeletes(t *testing.T) {
	inRig(t, func(r *rig) {
		r.b.fail(down)
		from := r.get(someThings).Metadata.ResourceVersion
		marked, unmarked, fresh := r.watch(from, withBookmarks), r.watch(from, ""), r.watch("", "")
		r.contains(marked.warnings, `left out cluster "b"`)
		equal(r, fresh.take(), "[ADDED a/x ADDED c/x]")

		r.b.fail(nil)
		equal(r, fresh.take(), "[ADDED b/x]")
		equal(r, unmarked.take(), "[ERROR 410 EOF]")
		equal(r, marked.take(), "[ADDED b/x]")
		before := marked.bookmarks[len(marked.bookmarks)-2]
		equal(r, r.watch(before.ResourceVersion, withBookmarks).take(), "[ERROR 410 EOF]")
		equal(r, r.watch(marked.lastBookmark().ResourceVersion, "").take(), "[]")
	})
}

func TestACutAmongEventsThatExpireTogetherLosesNoneAndRepeatsNone(t *testing.T) {
	inRig(t, func(r *rig) {
		// Like etcd, it has deleted them all at version 7, and gives them only to a watch from before that.
		expiring := func(names ...string) http.HandlerFunc {
			return func(w http.ResponseWriter, in *http.Request) {
				w.WriteHeader(http.StatusOK)
				for _, name := range names {
					if in.URL.Query().Get("resourceVersion") < "7" {
						_, _ = fmt.Fprintf(w, `{"type":"DELETED","object":{"apiVersion":"v1","kind":"Event",`+
							`"metadata":{"name":%q,"uid":%[1]q,"resourceVersion":"7"}}}`+"\n", name)
					}
				}
			}
		}
		r.path = "/api/v1/events"
		w := r.watch(r.get(r.path).Metadata.ResourceVersion, withBookmarks)
		r.b.fail(expiring("one"))
		equal(r, w.take(), "[DELETED b/one]")
		midway := w.lastBookmark().ResourceVersion
		r.b.fail(expiring("one", "two"))
		equal(r, w.take(), "[DELETED b/two]")
		equal(r, r.watch(midway, "").take(), "[DELETED b/one DELETED b/two]")
	})
}

func TestAWatchEndsWhenNoClusterIsLeft(t *testing.T) {
	inRig(t, func(r *rig) {
		from := r.get(things).Metadata.ResourceVersion
		w := r.watch(from, withBookmarks)
		r.failAll(refusing(http.StatusUnauthorized))
		equal(r, w.take(), "[EOF]")
		equal(r, w.lastBookmark().ResourceVersion, from)
	})
}

// The consumer resumes from its last bookmark after each cut, and lists again after a 410.
func TestAConsumerConvergesThroughOutagesAndCuts(t *testing.T) {
	for seed := range uint64(20) {
		inRig(t, func(r *rig) {
			random, clusters := rand.New(rand.NewPCG(seed, 0)), []*fake{r.a, r.b, r.c}
			held, from := map[string]string{}, ""
			list := func() map[string]string {
				got, state := r.get(someThings), map[string]string{}
				for _, o := range got.Items {
					state[o.String()] = o.Metadata.ResourceVersion
				}
				from = got.Metadata.ResourceVersion
				return state
			}
			const rounds = 12
			for round := range rounds {
				if from == "" {
					held = list()
				}
				w := r.watch(from, withBookmarks)
				for range 10 {
					f := clusters[random.IntN(3)]
					f.emit([]string{"MODIFIED", "DELETED"}[random.IntN(2)], fmt.Sprint(random.IntN(3)))
					clusters[1+random.IntN(2)].fail([]http.HandlerFunc{nil, down}[random.IntN(2)])
					time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
				}
				if round == rounds-1 {
					r.failAll(nil)
					time.Sleep(time.Minute)
				}
				_ = w.body.Close()
				events := w.take()
				if len(w.bookmarks) > 0 {
					from = w.lastBookmark().ResourceVersion
				}
				for _, e := range events {
					switch e.Type {
					case "ADDED", "MODIFIED":
						held[e.Object.String()] = e.Object.Metadata.ResourceVersion
					case "DELETED":
						delete(held, e.Object.String())
					case "ERROR":
						held = list()
					}
				}
				if random.IntN(4) == 0 {
					from = ""
				}
			}
			if want := list(); !maps.Equal(held, want) {
				t.Errorf("seed %d: holds %v, want %v", seed, held, want)
			}
		})
	}
}

func FuzzAVersionReadsBackOrGets410(f *testing.F) {
	members := []Member{{Name: "a"}, {Name: "arn:aws:eks:eu-west-1:1:cluster/prod"}}
	f.Add(positions{"a": "12", members[1].Name: "not a number"}.String())
	f.Add("12")
	f.Fuzz(func(t *testing.T, version string) {
		p, err := parsePositions(version, members)
		if err != nil {
			if !isExpired(err) {
				t.Fatal(err)
			}
			return
		}
		again, err := parsePositions(p.String(), members)
		if err != nil || !maps.Equal(p, again) || slices.Contains(slices.Collect(maps.Values(p)), "") {
			t.Errorf("%v became %v, %v", p, again, err)
		}
	})
}

func TestTheFleetKeepsTheContract(t *testing.T) {
	readtest.Contract(t, func(_ *testing.T, link *kubetest.Link) readtest.Subject {
		asked := &Request{Request: &http.Request{}, Path: "/api/v1/pods", Identity: http.Header{}}
		ready := func() status.ClusterState { return status.ClusterReady }
		empty := kubetest.NewCluster("pods").NewLink()
		server := New(Options{Memory: fairtest.Holds(fair.NewMemory(0, budget.New(4<<20, 0)))})
		members := []Member{
			{Name: "a", Reader: overHTTP{server, asked, link}, State: ready, AwaitTurn: noTurn},
			{Name: "b", Reader: overHTTP{server, asked, empty}, State: ready, AwaitTurn: noTurn},
		}
		return readtest.Subject{Suffix: "@a", Reader: reader{Server: server, members: members, all: members}}
	})
}

// flood is a watch that always has another large event.
type flood struct {
	read.Watch
	object *wire.Object
	given  *atomic.Int64
}

type floodReader struct {
	read.Reader
	flood flood
}

func (r floodReader) Watch(context.Context, read.Request) (read.Watch, error) { return r.flood, nil }

func (f flood) Next(ctx context.Context, batch *wire.Batch) error {
	if ctx.Err() == nil {
		f.given.Add(1)
		batch.Add(watch.Modified, f.object, time.Time{})
	}
	return ctx.Err()
}

func TestAClusterReadsNoFurtherThanOneLargeEventAheadOfTheConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		object, err := wire.JSONDocument(fmt.Appendf(nil,
			`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"x","resourceVersion":"2"},"spec":%q}`, strings.Repeat("x", maxUnsentBytes)))
		if err != nil {
			t.Fatal(err)
		}
		events := flood{Watch: read.Ended(read.Status{}, nil), object: object, given: new(atomic.Int64)}
		members := []Member{{Name: "a", Reader: floodReader{flood: events}, State: func() status.ClusterState { return status.ClusterReady }}}
		fleet := reader{Server: New(Options{Memory: fairtest.Holds(fair.NewMemory(0, budget.New(4<<20, 0)))}), members: members, all: members}
		w, err := fleet.Watch(t.Context(), read.Request{Options: query.Options{Watch: true, ResourceVersion: positions{"a": "1"}.String()}})
		if err != nil {
			t.Fatal(err)
		}
		defer w.Close()
		for sent := range int64(3) {
			var batch wire.Batch
			if err := w.Next(t.Context(), &batch); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			kubetest.Equal(t, "the events that have been read", events.given.Load(), sent+1)
		}
	})
}
