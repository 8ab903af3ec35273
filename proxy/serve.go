package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// frontend takes every request from its route to its handler.
type frontend struct{ *common }

// serve is the way of a request.
func (f frontend) serve(w http.ResponseWriter, in *http.Request, to route.Route[backend]) {
	r := f.begin(w, in, to)
	defer r.close()
	defer f.panics.recoverRequest(r.w, to.Cluster.name())
	if f.prepare(r, to.Mark) {
		r.answer()
	}
}

// begin returns a request that the caller must close.
func (f frontend) begin(w http.ResponseWriter, in *http.Request, to route.Route[backend]) *request {
	x := &exchange{in: in, backend: to.Cluster, common: f.common, began: time.Now(), meter: &usage.Meter{}}
	x.charge.begin(x)
	x.ctx, x.end = context.WithCancelCause(context.WithValue(in.Context(), exchangeKey{}, x))
	r := &request{exchange: x, Request: in.WithContext(x.ctx), root: to.Root}
	if r.view, r.path, r.isInView = apipath.SplitView(to.Path); r.isInView {
		r.root += apipath.ViewsRoot + r.view
	}
	options := answer.Options{
		Path: r.path, StallTimeout: f.Settings.StalledConsumerTimeout, OnHeader: r.noteHeader, OnWrite: x.noteWritten,
	}
	if r.charge.conn != nil {
		options.MaxWrite = r.charge.conn.maxWrite
	}
	r.w = answer.NewWriter(w, options)
	return r
}

// prepare finds who asks for what, and which handler and Reader are to answer.
// It reports false if it has answered the request itself.
func (f frontend) prepare(r *request, printed mark.Mark) bool {
	if !f.screen(r) || !f.admit(r) || !f.identify(r) || !r.charge.take(laneOf(r)) {
		return false
	}
	b := r.backend
	r.timeout = awaitAnswer(b.health, r.Request, r.end)
	now := b.setup.Load()
	_, err := now.premises.Check(r.Context(), status.SameAnswers) // which the rules go by
	r.plan = classify.Request(r.Request, r.path, classify.Cluster{
		Rules: now.rules(), MaxSelectorBytes: f.Settings.MaxSelectorBytes,
	})
	r.collection = r.plan.Target.Collection
	if r.consumer.Token != nil {
		r.atClose(b.tokens.Use(r.consumer))
	}
	if err == nil {
		err = guard{b.Name, now.premises}.admit(r, printed)
	}
	if err != nil {
		r.failToForward(err)
		return false
	}
	r.endWithToken()

	if r.reader = b.reader; r.plan.Handler == classify.PolledList {
		r.reader = now.cache
	}
	if r.isInView && !r.enterView() || r.plan.Verb == "watch" && !f.watches.track(r.exchange) {
		return false
	}
	r.read = r.plan.Read(r.Request, caller{r.exchange})
	return true
}

func (r *request) answer() {
	switch r.plan.Handler {
	case classify.Get, classify.List, classify.PolledList:
		r.serveList()
	case classify.Watch:
		r.serveWatch()
	case classify.Document:
		r.serveDocument()
	case classify.Write:
		r.serveWrite()
	case classify.RefuseSelectors:
		const format = "the selectors are longer than watchproxy's --max-selector-bytes, which is %d"
		message := fmt.Sprintf(format, r.common.Settings.MaxSelectorBytes)
		r.w.Refuse(r.plan.Reason, answer.NewStatus(http.StatusRequestURITooLong, message))
	default:
		r.forward(forwarding{reason: r.plan.Reason})
	}
}

// screen answers a request that has looped, and a preflight. It reports true for the others.
func (f frontend) screen(r *request) bool {
	if cluster.IsLoop(r.Header) {
		const message = "this request came from this same watchproxy: a cluster's server is the proxy itself"
		r.w.Refuse(source.Loop, answer.NewStatus(http.StatusLoopDetected, message))
		return false
	}
	preflight := f.origins.Apply(r.w.Header(), r.Request)
	if preflight {
		r.w.Label(source.Proxy, source.Preflight)
		r.w.WriteHeader(http.StatusNoContent)
	}
	return !preflight
}

// admit answers the requests that reach no cluster, and reports true for the others.
func (frontend) admit(r *request) bool {
	switch b := r.backend; {
	case b == nil:
		refuseUnknownCluster(r.w, strings.TrimSuffix(r.root, apipath.ViewsRoot+r.view))
	case b.Cluster == nil:
		consumer, refusal := b.identifier.Identify(r.Request)
		r.unavailableTo(b.Err, refusal == nil && b.accepted.has(consumer))
	default:
		return true
	}
	return false
}

// refuseUnknownCluster names no cluster but the one that was asked for, since the caller is not known.
func refuseUnknownCluster(w *answer.Writer, root string) {
	message := fmt.Sprintf("watchproxy serves no cluster at %q: each is at %sNAME, "+
		"and `watchproxy status clusters` lists them; --default-cluster puts one at \"/\"",
		cmp.Or(root, "/"), apipath.ClustersRoot)
	// Not 404: the cluster may be on its way to this replica, and a consumer would take its objects for deleted.
	w.Refuse(source.UnknownCluster, answer.NewStatus(http.StatusServiceUnavailable, message))
}

// identify finds who sent the request, and reports false once it has refused it.
func (f frontend) identify(r *request) bool {
	consumer, refusal := r.backend.identifier.Identify(r.Request)
	r.tokenID = consumer.TokenID()
	if !f.accept(r, refusal, refusal == nil && consumer.Anonymous) {
		return false
	}
	r.consumer, consumer.OnSend = consumer, r.meter.AddUpstream
	return true
}

// accept answers with the refusal of a credential, if there is one, or refuses an upgrade from a foreign origin.
func (f frontend) accept(r *request, refusal *apierrors.StatusError, isAnonymous bool) bool {
	switch {
	case refusal != nil:
		refuseIdentity(r.w, refusal)
	case r.Header.Get("Upgrade") != "" && !f.origins.AllowUpgrade(r.Request, isAnonymous):
		message := fmt.Sprintf("the origin %q is not among watchproxy's --cors-allowed-origins", r.Header.Get("Origin"))
		r.w.Refuse(source.Forbidden, answer.NewStatus(http.StatusForbidden, message))
	default:
		return true
	}
	return false
}
