package classify

import (
	"net/http"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// planGet chooses the handler of a GET of one object. For a shared one it sets Options and Preference.
func (p *Plan) planGet(r *http.Request, queryErr error, cluster Cluster) (Handler, source.Reason) {
	s, resource := cluster.Settings, p.Target.GroupResource()
	if cluster.WhyNotShared(resource) != "" || queryErr != nil || p.hasUnusualPath() || p.Target.Subresource != "" {
		return Forward, source.SingleObject
	}
	for name := range p.Values {
		if name != "resourceVersion" && name != "timeout" {
			return Forward, source.SingleObject
		}
	}
	options, err := query.Parse(p.Values)
	acceptsOldData := options.ResourceVersion == "0" || options.ResourceVersion == "" && s.SessionReads.Match(resource)
	preference, known := wire.NegotiateObject(r.Header.Get("Accept"))
	if err != nil || !known || preference.Shape == wire.Table {
		return Forward, source.SingleObject
	}
	if !acceptsOldData {
		p.IsLive = options.ResourceVersion == ""
		return Forward, source.SingleObject
	}
	// The path is plain, so the name has nothing that a selector would take for its syntax.
	if options.Selector, err = query.ParseSelector("", query.NameField+"="+p.Target.Name); err != nil {
		return Forward, source.SingleObject
	}
	p.Options, p.Preference = options, preference
	return Get, source.Shared
}
