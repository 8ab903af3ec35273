package proxy

import (
	"cmp"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/status"
)

// frontend takes every request from its route to its handler.
type frontend struct{ *common }

// serve is the way of a request: admit, identify, classify, check the premises, and answer by the handler that the plan names.
func (f frontend) serve(writer http.ResponseWriter, in *http.Request, to route.Route[backend]) {
	b := to.Cluster
	r := newRequest(in, to.Root, to.Path)
	defer recordEnd(r)
	var waiting *patience
	w := answer.NewWriter(writer, answer.Options{
		Path: r.path, StallTimeout: f.Settings.StalledConsumerTimeout, OnWrite: r.meter.AddBytes,
		OnHeader: func(outcome answer.Outcome) {
			waiting.stop()
			record(f.common, b, r, outcome, writer.Header())
		},
	})
	defer w.Close()
	defer f.panics.recoverRequest(w, b.name())

	if !f.admit(w, r, b) {
		return
	}
	r.consumer = f.identify(w, r, &b.identifier)
	if r.consumer == nil {
		return
	}
	r.consumer.OnSend = r.meter.AddUpstream
	waiting = awaitAnswer(b.health, r)
	defer waiting.stop()

	sameAnswers, err := b.premises.Check(r.Context(), status.SameAnswers)
	r.rules = b.rules(f.Settings.MaxSelectorBytes, sameAnswers)
	r.plan = classify.Request(in, r.path, r.rules)
	if r.consumer.Token != nil {
		defer b.tokens.Use(r.consumer.Token)()
	}
	if err == nil {
		err = guard{b.Name, b.premises}.admit(r, to.Mark)
	}
	if err != nil {
		b.forwarder.fail(w, r, err)
		return
	}
	stop := endWithToken(r)
	defer stop()

	if r.isInView {
		b.views.serve(w, r)
	} else {
		b.handlers[r.plan.Handler](w, r)
	}
}

// screen answers a request that has looped, and a preflight. It reports true for the others.
func (f frontend) screen(w *answer.Writer, r *request) bool {
	if cluster.IsLoop(r.Header) {
		const message = "this request came from this same watchproxy: a cluster's server is the proxy itself"
		w.Refuse(source.Loop, answer.NewStatus(http.StatusLoopDetected, message))
		return false
	}
	preflight := f.origins.Apply(w.Header(), r.Request)
	if preflight {
		w.Label(source.Proxy, source.Preflight)
		w.WriteHeader(http.StatusNoContent)
	}
	return !preflight
}

// admit answers the requests that reach no cluster, and reports true for the others.
func (f frontend) admit(w *answer.Writer, r *request, b *backend) bool {
	if !f.screen(w, r) {
		return false
	}
	switch {
	case b == nil:
		refuseUnknownCluster(w, r.clusterRoot())
	case b.Cluster == nil:
		consumer, refusal := b.identifier.Identify(r.Request)
		isKnown := refusal == nil && b.accepted.has(consumer)
		explainer{cluster: b.Name}.unavailableTo(w, r, b.Err, isKnown)
	default:
		return true
	}
	return false
}

// refuseUnknownCluster names no cluster but the one that was asked for, since the caller is not known.
func refuseUnknownCluster(w *answer.Writer, root string) {
	message := fmt.Sprintf("watchproxy serves no cluster at %q: each is at %sNAME, "+
		"and `watchproxy status` lists them; --default-cluster puts one at \"/\"",
		cmp.Or(root, "/"), apipath.ClustersRoot)
	// Not 404: the cluster may be on its way to this replica, and a consumer would take its objects for deleted.
	w.Refuse(source.UnknownCluster, answer.NewStatus(http.StatusServiceUnavailable, message))
}

// identify returns who sent the request, or nil once it has refused it.
func (f frontend) identify(w *answer.Writer, r *request, identifier *identity.Identifier) *identity.Consumer {
	consumer, refusal := identifier.Identify(r.Request)
	r.tokenID = consumer.TokenID()
	switch {
	case refusal != nil:
		refuseIdentity(w, refusal)
	case r.Header.Get("Upgrade") != "" && !f.origins.AllowUpgrade(r.Request, consumer.Anonymous):
		refuseOrigin(w, r)
	default:
		return consumer
	}
	return nil
}

func refuseIdentity(w *answer.Writer, refusal *apierrors.StatusError) {
	reason := source.Forbidden
	if apierrors.IsUnauthorized(refusal) {
		reason = source.Unauthenticated
	}
	w.Refuse(reason, refusal)
}

func refuseOrigin(w *answer.Writer, r *request) {
	message := fmt.Sprintf("the origin %q is not among watchproxy's --cors-allowed-origins", r.Header.Get("Origin"))
	w.Refuse(source.Forbidden, answer.NewStatus(http.StatusForbidden, message))
}
