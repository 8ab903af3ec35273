package proxy

import (
	"bytes"
	"io"
	"net/http"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
	"github.com/watchproxy/watchproxy/settings"
)

// write forwards a write, and watches out for a loop of them.
func (x *exchange) write() {
	b := x.backend
	if b.Settings.WriteLoop == settings.WriteLoopOff || !writeloop.Counts(x.plan.Target) || x.isDryRun() {
		x.forward(source.Write)
		return
	}
	write := writeloop.Write{Consumer: x.consumer.Key, Target: x.plan.Target}
	if why := b.writes.Brake(write); why != "" {
		x.Header().Add("Warning", warning(why))
		x.refuse(source.WriteLoop, apierrors.NewTooManyRequests("watchproxy brakes this write: "+why, int(writeloop.RetryAfter/time.Second)))
		return
	}
	x.forwardWith(source.Write, func(response *http.Response) {
		// Other answers come for bad tokens and made-up resources too, which must leave nothing behind.
		if code := response.StatusCode; code >= http.StatusMultipleChoices && code != http.StatusConflict && code != http.StatusUnprocessableEntity {
			return
		}
		if why := b.writes.Record(write, x.user); why != "" {
			response.Header.Add("Warning", warning(why))
		}
	})
}

// maxOptionsBytes is several times what an Eviction with all of a delete's options takes.
const maxOptionsBytes = 4 << 10

// isDryRun reads the body of a delete or an eviction, since the cluster takes their options from there.
func (x *exchange) isDryRun() bool {
	inQuery := x.plan.Values.Has("dryRun")
	switch r := x.request; {
	case r.Method == http.MethodDelete && r.ContentLength != 0: // the query is then ignored
		var options metav1.DeleteOptions
		return x.peek(&options) && len(options.DryRun) > 0
	case x.plan.Target.Subresource == "eviction" && !inQuery:
		var eviction policyv1.Eviction
		return x.peek(&eviction) && eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
	default:
		return inQuery
	}
}

// peek decodes a small body, and leaves it to be forwarded.
func (x *exchange) peek(into wire.Message) bool {
	r := x.request
	if r.ContentLength <= 0 || r.ContentLength > maxOptionsBytes {
		return false
	}
	body, _ := io.ReadAll(r.Body) // one that is cut short fails as it is forwarded
	r.Body = io.NopCloser(bytes.NewReader(body))
	return wire.Unmarshal(body, into) == nil
}
