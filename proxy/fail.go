package proxy

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/multicluster"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
)

// fail answers a request whose Reader has not. A Miss is forwarded, and what the cluster has said of the consumer's
// request is passed on. Any other failure is a 503.
func (r *request) fail(err error) {
	miss, isMiss := errors.AsType[source.Miss](err)
	switch code := kube.Code(err); {
	case r.refuseIfBusy(err):
	case r.backend == nil:
		multicluster.Fail(r.w, err)
	case isMiss:
		detour, _ := errors.AsType[read.Detour](err)
		r.forward(forwarding{reason: source.Reason(miss), transport: detour.Transport})
	case refuseIfUnmet(r.w, err):
	case errors.Is(err, view.ErrChanged):
		r.w.Refuse(source.ViewChanged, view.ErrChanged)
	case code < http.StatusBadRequest || code >= http.StatusInternalServerError,
		code == http.StatusUnauthorized && r.consumer.Issued,
		kube.IsRefusal(err) && r.backend.health.Starting(r.Context()) != nil:
		r.unavailable(err)
	default:
		refusal, _ := errors.AsType[*apierrors.StatusError](err)
		if r.w.Label(source.Forward, source.NotAllowed); kube.IsTransient(err) {
			r.w.Label(source.Forward, source.StreamDown)
		}
		r.w.WriteStatus(refusal.ErrStatus)
	}
}
