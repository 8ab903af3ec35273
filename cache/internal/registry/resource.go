package registry

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// key tells the streams of one resource apart.
type key struct {
	namespace string
	format    wire.Format
	// wholeObjects is set for a Table whose rows hold more than metadata.
	wholeObjects bool
}

func (k key) clusterWide() key {
	k.namespace = ""
	return k
}

// member is a stream of a resource.
type member struct {
	*stream.Stream
	key key
	// drewBookmark is set once the stream has been asked to catch up for a merge. Only the sweep uses it.
	drewBookmark bool
}

// resource is a resource that discovery lists, and its streams. The registry's lock guards the streams.
type resource struct {
	upstream.Resource
	aggregated bool
	described  time.Time
	streams    map[key]*member
}

// keyFor returns the narrowest stream that would serve a request, or the source.Miss that rules all out.
func (res *resource) keyFor(r *Request) (key, error) {
	k := key{namespace: r.Namespace, format: r.Preference.Format}
	k.wholeObjects = k.format.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	switch {
	case res.aggregated:
		return k, source.Miss(source.Aggregated)
	case !res.Watchable:
		return k, source.Miss(source.Unwatchable)
	case !res.Namespaced && r.Namespace != "":
		return k, source.Miss(source.UnknownResource)
	case !res.Namespaced && r.Selector.Uses(query.NamespaceField):
		return k, source.Miss(source.FieldSelector) // some such resources refuse the field, and some don't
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

// choose returns the stream that should serve a request, whose own key is given. It may have to be started.
func (res *resource) choose(r *Request, own key, mergeAt int) key {
	chosen := res.chooseScope(own, mergeAt)
	m := res.running(chosen)
	if m != nil && r.Preference.OrJSON && own.format.Shape == wire.Full && m.View().Unshared == source.UnknownFormat {
		m.Want()
		own.format.Encoding = wire.JSON
		return res.chooseScope(own, mergeAt)
	}
	return chosen
}

// chooseScope decides between the stream of a namespace and the cluster-wide one,
// which is started once mergeAt namespaces would have streams.
func (res *resource) chooseScope(own key, mergeAt int) key {
	wide := res.running(own.clusterWide())
	switch {
	case own.namespace == "" || wide != nil && wide.View().Live():
		return own.clusterWide()
	case wide != nil && wide.View().HasFailed():
		wide.Want() // so that it is tried again, and not started anew for each request
		return own
	case res.running(own) != nil:
		return own
	case wide != nil:
		return own.clusterWide()
	}
	namespaces := 1
	for other := range res.streams {
		if other != own && other.clusterWide() == own.clusterWide() {
			namespaces++
		}
	}
	if mergeAt > 0 && namespaces >= mergeAt {
		return own.clusterWide()
	}
	return own
}
