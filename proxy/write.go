package proxy

import (
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
)

// writeHandler forwards writes. It warns a consumer that writes in a loop, and brakes it if the settings say so.
type writeHandler struct {
	tracker   *writeloop.Tracker
	names     *identity.Names
	forwarder *forwarder
}

func (h *writeHandler) serve(w *answer.Writer, r *request) {
	if !h.tracker.Counts(r.Request, r.plan.Target) {
		h.forwarder.serve(w, r)
		return
	}
	write := writeloop.Write{Consumer: r.consumer.Key, Target: r.plan.Target}
	why := h.tracker.Brake(write)
	if why != "" {
		w.Header().Add("Warning", answer.Warning(why))
		seconds := int(writeloop.RetryAfter / time.Second)
		w.Refuse(source.WriteLoop, apierrors.NewTooManyRequests("watchproxy brakes this write: "+why, seconds))
		return
	}
	h.forwarder.forwardWith(w, r, forwarding{
		reason:  r.plan.Reason,
		inspect: func(response *http.Response, _ *labels) { h.count(write, r, response) },
	})
}

// count records a write that the cluster has dealt with, and adds a warning to the answer if it is part of a loop.
func (h *writeHandler) count(write writeloop.Write, r *request, response *http.Response) {
	code := response.StatusCode
	// Other failures come for bad tokens and made-up resources too, which must leave nothing behind.
	if code >= http.StatusMultipleChoices && code != http.StatusConflict && code != http.StatusUnprocessableEntity {
		return
	}
	why := h.tracker.Record(write, func() string {
		// Only a write that is part of a loop waits for a name, which its warning needs.
		found := make(chan string, 1)
		h.names.Resolve(r.consumer, r.plan.Target.Prefix, func(name string) { found <- name })
		return <-found
	})
	if why != "" {
		response.Header.Add("Warning", answer.Warning(why))
	}
}
