package classify

import (
	"maps"
	"net/url"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/watchproxy/watchproxy/internal/query"
)

// A legacy watch has "watch" in its path, and may name an object there: /api/v1/watch/namespaces/a/pods/b.
// Ruby's client makes no other kind. It is served as the query that means the same.

// isUnusualLegacyWatch reports a legacy watch that no query stands for. The server validates its parameters as
// those of a list, and wants a field selector to agree with the name.
func (p *Plan) isUnusualLegacyWatch() bool {
	t := &p.Target
	return t.LegacyWatch && (t.Subresource != "" || t.Name != "" && p.Values.Has("fieldSelector") ||
		p.Values.Has("sendInitialEvents") || p.Values.Has("resourceVersionMatch"))
}

// modernValues returns the parameters that ask for the same read at the collection's own path.
func (p *Plan) modernValues() url.Values {
	if !p.Target.LegacyWatch {
		return p.Values
	}
	values := maps.Clone(p.Values)
	values.Set("watch", "true")
	if p.Target.Name != "" {
		values.Set("fieldSelector", nameSelector(p.Target.Name))
	}
	return values
}

// authorizedSelector is the selector that the cluster's authorizers would see. Of a legacy watch, they see only
// the name in its path.
func (p *Plan) authorizedSelector() query.Selector {
	switch {
	case p.Verb == "get":
		return query.Selector{}
	case !p.Target.LegacyWatch:
		return p.Options.Selector
	case p.Target.Name == "":
		return query.Selector{}
	}
	selector, _ := query.ParseSelector("", nameSelector(p.Target.Name)) // Options has the same
	return selector
}

func nameSelector(name string) string {
	return fields.OneTermEqualSelector(query.NameField, name).String()
}
