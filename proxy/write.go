package proxy

import (
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
)

// serveWrite forwards a write. It warns a consumer that writes in a loop, and brakes it if the settings say so.
func (r *request) serveWrite() {
	tracker := r.backend.setup.Load().writes
	if !tracker.Counts(r.Request, r.plan.Target) {
		r.forward(forwarding{reason: r.plan.Reason})
		return
	}
	write := writeloop.Write{Consumer: r.consumer.Key, Target: r.plan.Target}
	why := tracker.Brake(write)
	if why != "" {
		r.w.Header().Add("Warning", answer.Warning(why))
		seconds := int(writeloop.RetryAfter / time.Second)
		r.w.Refuse(source.WriteLoop, apierrors.NewTooManyRequests("watchproxy brakes this write: "+why, seconds))
		return
	}
	r.forward(forwarding{
		reason:  r.plan.Reason,
		inspect: func(response *http.Response, _ *labels) { r.countWrite(tracker, write, response) },
	})
}

// countWrite records a write that the cluster has dealt with, and adds a warning to the answer if it is part of a loop.
func (r *request) countWrite(tracker *writeloop.Tracker, write writeloop.Write, response *http.Response) {
	code := response.StatusCode
	// Other failures come for bad tokens and made-up resources too, which must leave nothing behind.
	if code >= http.StatusMultipleChoices && code != http.StatusConflict && code != http.StatusUnprocessableEntity {
		return
	}
	why := tracker.Record(write, func() string {
		// Only a write that is part of a loop waits for a name, which its warning needs.
		found := make(chan string, 1)
		r.backend.names.Resolve(r.consumer, r.plan.Target.Prefix, func(name string) { found <- name })
		return <-found
	})
	if why != "" {
		response.Header.Add("Warning", answer.Warning(why))
	}
}
