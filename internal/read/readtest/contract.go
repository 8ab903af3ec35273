package readtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Subject is a Reader of a model cluster.
type Subject struct {
	read.Reader
	// Namespace is the only one that it shows, or "".
	Namespace string
	// IsPartial is set if a list may leave out a cluster that is down, with a warning.
	IsPartial bool
}

// Contract checks what package read promises, in virtual time. The Reader that start returns reaches the model only
// through the link, on its own credential and on its callers'.
func Contract(t *testing.T, start func(*testing.T, *kubetest.Link) Subject) {
	for name, test := range map[string]func(*informer){
		"a most-recent list has every finished write":       listsAreCurrent,
		"a watch gives each change after a list once":       changesComeOnce,
		"a watch may begin with the state":                  stateComesFirst,
		"an outage is no empty list and no delete":          outagesInventNothing,
		"a watch that loses its history catches up or ends": lostHistoryIsTold,
		"a last bookmark passes over nothing":               bookmarksResume,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				model := kubetest.NewCluster("pods")
				model.Put("x/a", "red")
				model.Put("y/a", "red")
				i := &informer{T: t, model: model, link: model.NewLink(), held: map[string]uint64{}}
				i.Subject = start(t, i.link)
				defer i.stop()
				test(i)
			})
		})
	}
}

// settle is longer than any Reader may take to catch up, or to poll.
const settle = 3 * time.Minute

func listsAreCurrent(i *informer) {
	for range 3 {
		i.write()
		i.mustList()
		i.expectCurrent()
	}
}

func changesComeOnce(i *informer) {
	i.mustList()
	i.write()
	i.watch(i.version)
	for range 3 {
		i.write()
		i.link.Cut()
		kubetest.Pass(settle)
		i.expectCurrent()
	}
	kubetest.Equal(i.T, "the watch's end", i.ended, nil)
}

func stateComesFirst(i *informer) {
	i.watch("")
	i.write()
	kubetest.Pass(settle)
	i.expectCurrent()
}

func outagesInventNothing(i *informer) {
	i.mustList()
	i.watch(i.version)
	kubetest.Pass(time.Second)
	before := maps.Clone(i.held)
	i.link.Change(func(f *kubetest.Faults) { f.Down = true })
	i.link.Cut()
	i.write()
	kubetest.Pass(time.Second)
	if page, err := i.List(i.Context(), i.request("")); err == nil && (!i.IsPartial || len(page.Warnings) == 0) {
		i.Errorf("a most-recent list in an outage has %d items", len(page.Items))
	}
	i.expect(before)
	i.link.Change(func(f *kubetest.Faults) { f.Down = false })
	kubetest.Pass(settle)
	i.expectCurrent()
}

func lostHistoryIsTold(i *informer) {
	i.mustList()
	i.watch(i.version)
	kubetest.Pass(time.Second)
	i.link.Change(func(f *kubetest.Faults) { f.Down = true })
	i.link.Cut()
	i.write()
	i.model.Expire(0)
	i.link.Change(func(f *kubetest.Faults) { f.Down = false })
	kubetest.Pass(settle)
	if !apierrors.IsResourceExpired(i.ended) {
		i.expectCurrent()
	}
}

func bookmarksResume(i *informer) {
	i.mustList()
	i.watch(i.version)
	i.write()
	kubetest.Pass(settle)
	i.stop()
	i.write()
	if apierrors.IsResourceExpired(i.ended) {
		i.mustList()
	}
	i.watch(i.version)
	kubetest.Pass(settle)
	i.expectCurrent()
}

// informer keeps a copy from a Reader's lists and watches. A test looks at it only while its watch waits.
type informer struct {
	*testing.T
	Subject
	model  *kubetest.Cluster
	link   *kubetest.Link
	writes int

	// held has each key's version, and version is that of the last list or bookmark.
	held    map[string]uint64
	version string
	watcher *Watcher
	reading sync.WaitGroup
	// ended is the failure that the last watch was told of.
	ended error
}

// write adds, changes and deletes in both namespaces.
func (i *informer) write() {
	i.writes++
	for _, namespace := range []string{"x/", "y/"} {
		i.model.Put(fmt.Sprint(namespace, i.writes), "red")
		i.model.Put(namespace+"a", "blue")
		i.model.Remove(fmt.Sprint(namespace, i.writes-1))
	}
}

func (i *informer) request(rawQuery string) read.Request {
	r := read.Request{
		Collection: i.model.Collection(""), Options: kubetest.Options(i.T, rawQuery),
		Accept: string(wire.JSON), Caller: Caller{RoundTripper: i.link},
	}
	r.Preference.Encoding = wire.JSON
	return r
}

// mustList asks the cluster after a Miss, as a handler does.
func (i *informer) mustList() {
	r := i.request("")
	page, err := i.List(i.Context(), r)
	if _, isMiss := errors.AsType[source.Miss](err); isMiss {
		detour, _ := errors.AsType[read.Detour](err)
		client := r.Client(kube.Server{}, cmp.Or[http.RoundTripper](detour.Transport, i.link))
		var list *wire.List
		if list, err = client.ListUpTo(i.Context(), nil, 0, func(*wire.Object) error { return nil }); err == nil {
			page = &read.Page{List: *list}
		}
	}
	if err != nil {
		i.Fatal(err)
	}
	clear(i.held)
	for o, err := range page.All() {
		if err != nil {
			i.Fatal(err)
		}
		i.held[o.Key] = o.Version
	}
	i.version = page.ResourceVersion
}

func (i *informer) watch(from string) {
	w, err := Open(i.Context(), i.Reader, i.request("watch=1&allowWatchBookmarks=1&resourceVersion="+from))
	if err != nil {
		i.Fatal(err)
	}
	i.watcher, i.ended = w, nil
	i.reading.Go(func() {
		defer w.Close()
		for {
			batch, err := w.Next()
			if err != nil {
				bookmark, failure := read.Ending(w.Watch, batch, err)
				if failure != nil {
					i.ended = failure
				} else if bookmark != nil {
					i.version = bookmark.ResourceVersion
				}
				return
			}
			for _, event := range batch.Events() {
				i.apply(event)
			}
			batch.Reset()
		}
	})
}

func (i *informer) apply(event wire.Event) {
	o := event.Object
	old, isHeld := i.held[o.Key]
	switch {
	case event.Type == watch.Bookmark:
		i.version = o.ResourceVersion
	case isHeld == (event.Type == watch.Added), event.Type == watch.Modified && o.Version <= old:
		i.Errorf("got %s %s at %d, and held %v", event.Type, o.Key, o.Version, i.held)
	case event.Type == watch.Deleted:
		delete(i.held, o.Key)
	default:
		i.held[o.Key] = o.Version
	}
}

func (i *informer) stop() {
	if i.watcher != nil {
		i.watcher.End(context.DeadlineExceeded)
	}
	i.reading.Wait()
}

func (i *informer) expect(want map[string]uint64) {
	i.Helper()
	if synctest.Wait(); !maps.Equal(i.held, want) {
		i.Errorf("holds %v, want %v; the watch's end is %v", i.held, want, i.ended)
	}
}

func (i *informer) expectCurrent() {
	i.Helper()
	want := map[string]uint64{}
	for key, item := range i.model.State(i.model.Version(), kubetest.Selection{Namespace: i.Namespace}) {
		want[key] = item.Version
	}
	i.expect(want)
}
