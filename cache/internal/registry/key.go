package registry

import (
	"slices"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// key tells the streams of one resource apart. A stream holds one namespace or all, and what one selector picks or all.
type key struct {
	namespace string
	selector  selector
	format    wire.Format
	// wholeObjects is set for a Table whose rows hold more than metadata.
	wholeObjects bool
	// owner is the key of the one consumer that the stream serves, or "" if it is shared.
	owner string
}

func (k key) shared() key {
	k.owner = ""
	return k
}

// selector is a consumer's words, which the cluster evaluates for a stream that has them in its key.
type selector struct {
	labels, fields string
	// needsObjects is set if metadata is not enough to evaluate it.
	needsObjects bool
}

func (k key) clusterWide() key {
	k.namespace = ""
	return k
}

// unselected returns the stream from which the proxy could pick what k's selector does.
// It reports false if there is none, since custom resources have whole objects only in JSON.
func (k key) unselected(custom bool) (key, bool) {
	needsObjects := k.selector.needsObjects
	k.selector = selector{}
	switch {
	case !needsObjects:
	case k.format.Shape == wire.Table:
		k.wholeObjects = true
	case k.format.Shape == wire.Metadata:
		k.format.Shape = wire.Full
		return k, !custom || k.format.Encoding == wire.JSON
	}
	return k, true
}

// wider returns the other streams of k's owner that hold all that k's does, the widest first.
// Only a selector that the proxy can evaluate can be left out.
func (k key) wider(custom, canEvaluate bool) []key {
	keys := []key{k.clusterWide()}
	if all, ok := k.unselected(custom); ok && canEvaluate {
		keys = []key{all.clusterWide(), k.clusterWide(), all}
	}
	return slices.Compact(slices.DeleteFunc(keys, func(other key) bool { return other == k }))
}
