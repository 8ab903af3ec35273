package proxy

import (
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// authorizer stands before the cache. It never refuses a consumer itself: a request that gets no permit
// is forwarded, so that the cluster answers in its own words.
type authorizer struct {
	core      *core
	forwarder *forwarder
}

func (r *request) question(verb string) access.Question {
	return access.Question{
		Consumer: r.consumer, Verb: verb, Collection: r.plan.Target.Collection,
		Name: r.plan.Target.Name, Selector: r.plan.ReviewedSelector(),
	}
}

// authorize returns a permit for the verb on the request's target, or nil once it has forwarded the request.
func (a *authorizer) authorize(w *answer.Writer, r *request, verb string) *access.Permit {
	permit, verdict := a.core.access.Check(r.Context(), r.question(verb))
	switch verdict {
	case access.Allowed:
	case access.Unknown:
		a.forwarder.forward(w, r, source.AccessUnknown)
	default:
		a.forwarder.forward(w, r, source.NotAllowed)
	}
	return permit
}
