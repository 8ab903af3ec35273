package read

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// Rules say which of a cluster's reads may come from a shared stream.
type Rules struct {
	Settings      *settings.Cluster
	HasCredential bool
	// SameAnswers is set if all who may list a collection are known to get the same list.
	SameAnswers bool
}

// Polls reports whether a resource is watched by listing it.
func (r Rules) Polls(resource schema.GroupResource) bool {
	return r.Settings.Mode != settings.ModeForward && r.Settings.Poll.Match(resource)
}

// WhyNotShared returns "" for a resource whose reads may be shared.
func (r Rules) WhyNotShared(resource schema.GroupResource) source.Reason {
	switch {
	case r.Settings.Mode == settings.ModeForward:
		return source.ForwardMode
	case r.Polls(resource):
		return source.Polled
	case r.Settings.NeverCaches(resource):
		return source.NoCache
	case !r.HasCredential:
		return source.NoCredential
	case !r.SameAnswers:
		return source.Gateway
	default:
		return ""
	}
}

// WhyNot is WhyNotShared for one read of a resource, in one shape.
func (r Rules) WhyNot(resource schema.GroupResource, o *query.Options, shape wire.Shape) source.Reason {
	switch why := r.WhyNotShared(resource); {
	case why != "":
		return why
	case o.HasVersion() && wire.ParseVersion(o.ResourceVersion) == 0:
		return source.OpaqueVersion
	case !o.Watch && o.Exact():
		return source.ExactVersion
	case !o.Watch && shape == wire.Table:
		return source.TableList
	default:
		return ""
	}
}
