package proxy

import (
	"fmt"
	"net/http"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
)

// serve is the way of a request: route, identify, classify, and then answer as classified.
func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, to route) {
	x := p.newExchange(w, r, to)
	defer x.finish()
	if !x.admit() || !x.identify() {
		return
	}
	b := x.backend
	x.plan = classify.Request(r, to.path, classify.Cluster{
		Settings: &b.Settings, HasCredential: b.Cluster.HasCredential(), MaxSelectorBytes: p.opts.Settings.MaxSelectorBytes,
	})
	// A write that is cut off might or might not be applied.
	if x.consumer.Issued && x.plan.Reason != source.Write {
		defer x.endWithToken()()
	}
	switch {
	case x.plan.Source == source.Proxy:
		x.refuse(x.plan.Reason, newStatus(http.StatusRequestURITooLong,
			fmt.Sprintf("the selectors are longer than watchproxy's --max-selector-bytes, which is %d", p.opts.Settings.MaxSelectorBytes)))
	case x.plan.Verb == "watch":
		x.watch()
	case x.plan.Source == source.Cache:
		x.list()
	case x.plan.Reason == source.Write:
		x.write()
	default:
		x.forward(x.plan.Reason)
	}
}

// admit answers the requests that reach no cluster, and reports true for the others.
func (x *exchange) admit() bool {
	switch {
	case cluster.IsLoop(x.request.Header):
		x.refuse(source.Loop, newStatus(http.StatusLoopDetected, "this request came from this same watchproxy: a cluster's server is the proxy itself"))
	case x.proxy.origins.Apply(x.Header(), x.request):
		x.answerAs(source.Proxy, source.Preflight)
		x.WriteHeader(http.StatusNoContent)
	case x.backend == nil:
		x.refuse(source.UnknownCluster, x.unknownCluster())
	case x.backend.Cluster == nil:
		x.unavailable(x.backend.Err)
	default:
		return true
	}
	return false
}

func (x *exchange) identify() bool {
	consumer, refusal := x.backend.identifier.Identify(x.request)
	switch {
	case refusal != nil && refusal.ErrStatus.Code == http.StatusUnauthorized:
		x.refuse(source.Unauthenticated, refusal)
	case refusal != nil:
		x.refuse(source.Forbidden, refusal)
	case x.request.Header.Get("Upgrade") != "" && !x.proxy.origins.AllowUpgrade(x.request, consumer.Anonymous):
		x.refuse(source.Forbidden, newStatus(http.StatusForbidden,
			fmt.Sprintf("the origin %q is not among watchproxy's --cors-allowed-origins", x.request.Header.Get("Origin"))))
	default:
		x.consumer = consumer
	}
	return x.consumer != nil
}
