package registry

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// member is a stream of a resource.
type member struct {
	*stream.Stream
	key key
	// selector is the one in the key.
	selector query.Selector
	// drewBookmark is set once the stream has been asked to catch up for a merge. Only the sweep uses it.
	drewBookmark bool
}

// resource is a collection that has been read, and its streams. The registry's lock guards it.
type resource struct {
	groupVersion string
	// Resource is a guess until described is set. Only a stream that is shared needs more.
	kube.Resource
	aggregated bool
	described  time.Time
	// unversioned is when a list was last found to have no versions that a store could be built on, or zero.
	unversioned time.Time
	streams     map[key]*member
	// passed has the last reader of each shared key that was left to the cluster because it was alone.
	passed map[key]reader
}

type reader struct {
	owner string
	at    time.Time
	// watches counts those that came each within a second of the last. One that is open asks less often.
	watches int
}

// burstOfWatches on one credential are a crowd, and worth the list that fills a stream.
const burstOfWatches = 8

// pass records a read that is to be left to the cluster. It reports false if that is one of a crowd after all.
func (res *resource) pass(k key, isWatch bool) bool {
	last, now := res.passed[k.shared()], reader{owner: k.owner, at: time.Now()}
	if isWatch {
		now.watches = 1
	}
	if last.owner == k.owner && now.at.Sub(last.at) < time.Second {
		now.watches += last.watches
	}
	res.passed[k.shared()] = now
	return !isWatch || now.watches < burstOfWatches
}

// keyFor returns the narrowest stream of the caller's own that would serve a request, or the source.Miss that rules all out.
func (res *resource) keyFor(r *Request) (key, error) {
	k := key{namespace: r.Namespace, format: r.Preference.Format, owner: r.Caller.Key()}
	if !r.Selector.Empty() {
		k.selector = selector{r.Selector.Labels, r.Selector.Fields, !r.Selector.Evaluable()}
	}
	k.wholeObjects = k.format.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	switch {
	case !res.Watchable:
		return k, source.Miss(source.Unwatchable)
	case res.isUnversioned():
		return k, source.Miss(source.OpaqueVersion)
	case !res.Namespaced && r.Namespace != "":
		return k, source.Miss(source.UnknownResource)
	case res.Custom && k.format == wire.Format{Encoding: wire.Protobuf}:
		k.format.Encoding = wire.JSON
		if !r.Preference.OrJSON {
			return k, source.Miss(source.UnknownFormat)
		}
	}
	return k, nil
}

func (res *resource) isUnversioned() bool { return time.Since(res.unversioned) < unversionedMemory }

// checkShareable returns the source.Miss that rules out a shared stream for a selector, as far as is known.
func (res *resource) checkShareable(s *query.Selector) error {
	switch {
	case res.aggregated:
		return source.Miss(source.Aggregated)
	case !res.described.IsZero() && !res.canEvaluate(s):
		return source.Miss(source.FieldSelector)
	default:
		return nil
	}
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
func (res *resource) canEvaluate(s *query.Selector) bool {
	for label := range s.FieldLabels() {
		switch {
		case label == query.NameField:
		// Some cluster-scoped resources refuse the namespace, and some don't.
		case res.described.IsZero(), res.aggregated, label == query.NamespaceField && !res.Namespaced:
			return false
		case !query.IsMetadataField(label) && !res.Custom && !wire.IsSelectable(res.groupVersion, res.Kind, label):
			return false
		}
	}
	return true
}

// covering returns the keys, of own's owner, that hold all that own does with its selector, the widest first.
func (res *resource) covering(own key, s *query.Selector) []key {
	return append(own.wider(res.Custom, res.canEvaluate(s)), own)
}

// candidates returns the running streams that could serve a key: the shared ones first, and of those the widest.
func (res *resource) candidates(own key, s *query.Selector) []*member {
	keys := res.covering(own, s)
	if own.owner != "" && res.checkShareable(s) == nil {
		keys = append(res.covering(own.shared(), s), keys...)
	}
	var found []*member
	for _, k := range keys {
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

// chooseScope takes the widest stream that is live, or else the narrowest that may soon be. With none, it starts
// the widest that is worth its memory. That is shared only if it would have another reader.
func (res *resource) chooseScope(r *Request, own key, tuning *settings.Streams) key {
	var live, hopeful *member
	for _, m := range res.candidates(own, &r.Selector) {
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
	if res.checkShareable(&r.Selector) != nil {
		return own
	}
	// Only discovery says whether a field selector can be evaluated, so a crowd is taken to be worth asking it.
	shared := own.shared()
	for _, k := range append(shared.wider(res.Custom, true), shared) {
		switch isWorthIt := k != shared && res.isWorthHolding(k, shared, tuning); {
		// While a stream with no selector fails, a crowd costs the cluster less on its own watches than on a stream each.
		case isWorthIt && (res.running(k) == nil || k.namespace == own.namespace && own.owner == ""):
			return k
		case res.running(k) == nil && res.isOwnedByAnother(k, own.owner):
			return k
		}
	}
	return own
}

func (res *resource) isOwnedByAnother(shared key, owner string) bool {
	for k, m := range res.streams {
		if k.owner != "" && k.owner != owner && k.shared() == shared && !m.View().HasFailed() {
			return true
		}
	}
	last, found := res.passed[shared]
	return found && last.owner != owner
}

// isWorthHolding reports whether a wide stream would take the place of enough narrow ones, own included.
func (res *resource) isWorthHolding(wide, own key, tuning *settings.Streams) bool {
	namespaces, selectors := sets.New(own.namespace), sets.New(own.selector)
	for k := range res.streams {
		// Only streams that differ from own in the same way as the wide one speak for it.
		sameNamespace, sameSelector := k.namespace == own.namespace, k.selector == own.selector
		alike := (sameNamespace || wide.namespace != own.namespace) && (sameSelector || wide.selector != own.selector)
		if alike && slices.Contains(k.shared().wider(res.Custom, true), wide) {
			namespaces.Insert(k.namespace)
			selectors.Insert(k.selector)
		}
	}
	enough := func(count, limit int) bool { return limit > 0 && count >= limit }
	return (wide.namespace == own.namespace || enough(namespaces.Len(), tuning.MergeNamespaces)) &&
		(wide.selector == own.selector || enough(selectors.Len(), tuning.MergeSelectors))
}
