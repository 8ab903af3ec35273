package store

import (
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// treeDegree keeps the nodes that a write copies after a snapshot small.
	treeDegree = 32
	// indexedBytes is about what an object's place in the index, and the field that it remembers, cost.
	indexedBytes = 128
)

// objects are a store's objects in storage order and, if the store asks for that, by node as well.
// The largest crowd in a cluster is its node agents, and each wants only its own node's objects.
type objects struct {
	byKey *btree.BTree[*wire.Object]
	// byNode is nil without an index.
	byNode *btree.BTree[onNode]
}

type onNode struct {
	node, key string
	object    *wire.Object
}

func newObjects(indexed bool) objects {
	all := objects{byKey: btree.New(treeDegree, func(a, b *wire.Object) bool { return a.Key < b.Key })}
	if indexed {
		all.byNode = btree.New(treeDegree, func(a, b onNode) bool {
			return a.node < b.node || a.node == b.node && a.key < b.key
		})
	}
	return all
}

func nodeOf(o *wire.Object) onNode { return onNode{o.Field(query.NodeField), o.Key, o} }

// put returns the bytes that it adds.
func (all objects) put(o *wire.Object) int64 {
	size := o.Size()
	if old, held := all.byKey.ReplaceOrInsert(o); held {
		size -= old.Size() + all.unindex(old)
	}
	if all.byNode != nil {
		all.byNode.ReplaceOrInsert(nodeOf(o))
		size += indexedBytes
	}
	return size
}

// delete takes an object that is held, and returns the bytes that it frees.
func (all objects) delete(o *wire.Object) int64 {
	all.byKey.Delete(o)
	return o.Size() + all.unindex(o)
}

func (all objects) unindex(o *wire.Object) (freed int64) {
	if all.byNode == nil {
		return 0
	}
	all.byNode.Delete(nodeOf(o))
	return indexedBytes
}

// clone shares the trees' nodes with the original, which copies those that it changes.
func (all objects) clone() objects {
	copied := objects{byKey: all.byKey.Clone()}
	if all.byNode != nil {
		copied.byNode = all.byNode.Clone()
	}
	return copied
}

// scan visits the objects that the filter matches, in storage order, until visit returns false.
func (all objects) scan(f *Filter, clusterScoped bool, visit func(*wire.Object) bool) {
	visitMatch := func(o *wire.Object) bool { return !f.Matches(o) || visit(o) }
	prefix := f.Namespace + "/"
	if clusterScoped {
		prefix = ""
	}
	switch {
	case f.Name != "" && (f.Namespace != "" || clusterScoped):
		if o, held := all.byKey.Get(&wire.Object{Key: prefix + f.Name}); held {
			visitMatch(o)
		}
	case f.Node != "" && all.byNode != nil:
		all.byNode.AscendGreaterOrEqual(onNode{node: f.Node}, func(next onNode) bool {
			return next.node == f.Node && visitMatch(next.object)
		})
	case f.Namespace != "":
		all.scanNamespaces([]string{f.Namespace}, visitMatch)
	case f.Namespaces != nil:
		all.scanNamespaces(f.Namespaces.Sorted(), visitMatch)
	default:
		all.byKey.Ascend(visitMatch)
	}
}

func (all objects) scanNamespaces(namespaces []string, visit func(*wire.Object) bool) {
	more := true
	for i := 0; more && i < len(namespaces); i++ {
		// '0' is the byte after '/'.
		from, to := &wire.Object{Key: namespaces[i] + "/"}, &wire.Object{Key: namespaces[i] + "0"}
		all.byKey.AscendRange(from, to, func(o *wire.Object) bool {
			more = visit(o)
			return more
		})
	}
}
