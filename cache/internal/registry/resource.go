package registry

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchproxy/watchproxy/settings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// member is a stream of a resource.
type member struct {
	*stream.Stream
	key key
	// reused is set once the stream has served a watch, or more than one read.
	reused atomic.Bool
	// drewBookmark is set once the stream has been asked to catch up for a merge. Only the sweep uses it.
	drewBookmark bool
}

// resource is a resource that discovery lists, and its streams. The registry's lock guards the streams.
type resource struct {
	kube.Resource
	aggregated bool
	described  time.Time
	streams    map[key]*member
}

// keyFor returns the narrowest stream that would serve a request, or the source.Miss that rules all out.
func (res *resource) keyFor(r *Request) (key, error) {
	k := key{namespace: r.Namespace, format: r.Preference.Format}
	if !r.Selector.Empty() {
		k.selector = selector{r.Selector.Labels, r.Selector.Fields, !r.Selector.Evaluable()}
	}
	k.wholeObjects = k.format.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	switch {
	case res.aggregated:
		return k, source.Miss(source.Aggregated)
	case !res.Watchable:
		return k, source.Miss(source.Unwatchable)
	case !res.Namespaced && r.Namespace != "":
		return k, source.Miss(source.UnknownResource)
	case !res.canEvaluate(r):
		return k, source.Miss(source.FieldSelector)
	case res.Custom && k.format == wire.Format{Encoding: wire.Protobuf}:
		k.format.Encoding = wire.JSON
		if !r.Preference.OrJSON {
			return k, source.Miss(source.UnknownFormat)
		}
	}
	return k, nil
}

// running returns nil for a stream that has stopped, and is about to be removed.
func (res *resource) running(k key) *member {
	if m := res.streams[k]; m != nil && !m.View().Stopped {
		return m
	}
	return nil
}

// canEvaluate reports whether the proxy knows where each of a field selector's labels is in an object.
// A custom resource's labels are their paths. Whether the server accepts them is for a stream to find out.
func (res *resource) canEvaluate(r *Request) bool {
	for label := range r.Selector.FieldLabels() {
		// Some cluster-scoped resources refuse the namespace, and some don't.
		if label == query.NamespaceField && !res.Namespaced {
			return false
		}
		if !query.IsMetadataField(label) && !res.Custom && !wire.IsSelectable(r.GroupVersion().String(), res.Kind, label) {
			return false
		}
	}
	return true
}

// candidates returns the running streams that could serve a key, the widest first.
func (res *resource) candidates(own key) []*member {
	var found []*member
	for _, k := range append(own.wider(res.Custom), own) {
		if m := res.running(k); m != nil {
			found = append(found, m)
		}
	}
	return found
}

// choose returns the stream that should serve a request, whose own key is given. It may have to be started.
func (res *resource) choose(r *Request, own key, tuning *settings.Streams) key {
	chosen := res.chooseScope(r, own, tuning)
	m := res.running(chosen)
	if m != nil && r.Preference.OrJSON && own.format.Shape == wire.Full && m.View().Unshared == source.UnknownFormat {
		m.Want()
		own.format.Encoding = wire.JSON
		return res.chooseScope(r, own, tuning)
	}
	return chosen
}

// chooseScope takes the widest stream that is live, or else the narrowest that may soon be.
// With none, it starts the widest that is worth its memory.
func (res *resource) chooseScope(r *Request, own key, tuning *settings.Streams) key {
	var live, hopeful *member
	for _, m := range res.candidates(own) {
		switch v := m.View(); {
		case v.Live() && (!r.Resumes() || v.Store.Covers(wire.ParseVersion(r.ResourceVersion))):
			return m.key
		case v.Live():
			live = cmp.Or(live, m)
		case v.HasFailed() && m.key != own:
			m.Want() // so that it is tried again, and not started anew for each request
		default:
			hopeful = m
		}
	}
	if m := cmp.Or(live, hopeful); m != nil {
		return m.key
	}
	for _, k := range own.wider(res.Custom) {
		// While a stream with no selector fails, a crowd costs the cluster less on its own watches than on a stream each.
		if (res.running(k) == nil || k.namespace == own.namespace) && res.isWorthHolding(k, own, tuning) {
			return k
		}
	}
	return own
}

// isWorthHolding reports whether a wide stream would take the place of enough narrow ones, own included.
func (res *resource) isWorthHolding(wide, own key, tuning *settings.Streams) bool {
	namespaces, selectors := sets.New(own.namespace), sets.New(own.selector)
	for k := range res.streams {
		// Only streams that differ from own in the same way as the wide one speak for it.
		sameNamespace, sameSelector := k.namespace == own.namespace, k.selector == own.selector
		alike := (sameNamespace || wide.namespace != own.namespace) && (sameSelector || wide.selector != own.selector)
		if alike && slices.Contains(k.wider(res.Custom), wide) {
			namespaces.Insert(k.namespace)
			selectors.Insert(k.selector)
		}
	}
	enough := func(count, limit int) bool { return limit > 0 && count >= limit }
	return (wide.namespace == own.namespace || enough(namespaces.Len(), tuning.MergeNamespaces)) &&
		(wide.selector == own.selector || enough(selectors.Len(), tuning.MergeSelectors))
}
