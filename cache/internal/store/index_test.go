package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// pods makes a list of pods that are written as "name version node".
func pods(t testing.TB, version int, written ...string) *wire.List {
	t.Helper()
	var items []string
	for _, pod := range written {
		f := strings.Split(pod, " ")
		items = append(items, fmt.Sprintf(
			`{"metadata":{"namespace":"n","name":%q,"uid":%[1]q,"resourceVersion":%q},"spec":{"nodeName":%q}}`, f[0], f[1], f[2]))
	}
	const document = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"%d"},"items":[%s]}`
	l, err := (&wire.Decoder{Encoding: wire.JSON}).List(fmt.Appendf(nil, document, version, strings.Join(items, ",")))
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func newIndexed(l *wire.List) *Store {
	return New(l, Options{
		HistoryAge: time.Second, HistoryBytes: 1 << 20, IndexByNode: true,
		Charge: func(int64) {}, Go: func(task func()) { task() },
	})
}

func onlyNode(node string) *Filter {
	selector, _ := query.ParseSelector("", query.NodeField+"="+node)
	return NewFilter("", selector)
}

func TestAPodThatChangesNodesLeavesOneWatcherAndReachesAnother(t *testing.T) {
	s := newIndexed(pods(t, 10, "a 5 ", "b 6 one"))
	_, unbound := s.Begin(onlyNode(""))
	_, one := s.Begin(onlyNode("one"))
	_, two := s.Begin(onlyNode("two"))
	for _, c := range []*Cursor{unbound, one, two} {
		expect(t, c)
	}
	if err := s.Apply(wire.Event{Type: watch.Modified, Object: pods(t, 11, "a 11 two").Items[0]}); err != nil {
		t.Fatal(err)
	}
	if err := s.Replace(pods(t, 20, "a 11 two", "b 15 two")); err != nil {
		t.Fatal(err)
	}
	expect(t, unbound, "DELETED n/a a 11")
	expect(t, one, "DELETED n/b b 11")
	expect(t, two, "ADDED n/a a 11", "ADDED n/b b 15")
	if one, two := len(s.Snapshot(onlyNode("one")).Objects), len(s.Snapshot(onlyNode("two")).Objects); one != 0 || two != 2 {
		t.Errorf("the nodes have %d and %d pods", one, two)
	}
}

// BenchmarkOneNode is an event and a list for one node, which should cost the same in a cluster of any size.
func BenchmarkOneNode(b *testing.B) {
	for _, nodes := range []int{50, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			var written []string
			for i := range 10 * nodes {
				written = append(written, fmt.Sprintf("p%d 5 node%d", i, i%nodes))
			}
			s := newIndexed(pods(b, 10, written...))
			var batch wire.Batch
			var cursor *Cursor
			for i := nodes - 1; i >= 0; i-- {
				_, cursor = s.Begin(onlyNode(fmt.Sprint("node", i)))
				_ = cursor.fill(&batch)
			}
			pod, version := s.Snapshot(cursor.filter).Objects[0], uint64(10)
			for b.Loop() {
				version++
				if err := s.Apply(wire.Event{Type: watch.Modified, Object: pod.Restamped(version)}); err != nil {
					b.Fatal(err)
				}
				s.publish()
				if cursor.fill(&batch) != nil || batch.Len() != 1 || len(s.Snapshot(cursor.filter).Objects) != 10 {
					b.Fatal("the node's watcher or list is wrong")
				}
				batch.Reset()
			}
		})
	}
}

func TestAFilterOfSomeNamespacesGivesJustThoseInStorageOrder(t *testing.T) {
	s := newStore(list(t, 10, "a/x 1 1 red", "a-b/x 2 2 red", "b/x 3 3 red", "c/x 4 4 red"))
	state, some := s.Begin(&Filter{Namespaces: query.NewNamespaces("c", "a", "a-b")})
	empty, none := s.Begin(&Filter{Namespaces: query.NewNamespaces()})
	var keys []string
	for _, o := range state.Objects {
		keys = append(keys, o.Key)
	}
	if got := strings.Join(keys, " "); got != "a-b/x a/x c/x" || len(empty.Objects) != 0 {
		t.Errorf("got %q, and %d objects in no namespace", got, len(empty.Objects))
	}
	expect(t, some)
	expect(t, none)
	apply(t, s, watch.Modified, "b/x 3 11 red")
	if !some.parked || !none.parked {
		t.Error("a change in another namespace woke a cursor")
	}
	apply(t, s, watch.Modified, "c/x 4 12 red")
	expect(t, some, "MODIFIED c/x 4 12 red")
	expect(t, none)
	some.Close()
	none.Close()
	if len(s.readers.byInterest) != 0 {
		t.Errorf("closed cursors are still indexed: %v", s.readers.byInterest)
	}
}
