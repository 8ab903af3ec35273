package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchproxy/watchproxy/internal/settings"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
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

// maxDeleteOptionsBytes is several times what all the options together take.
const maxDeleteOptionsBytes = 1024

// isDryRun reads a delete's body, since the cluster then takes the options from there and not from the query.
func (x *exchange) isDryRun() bool {
	r := x.request
	if r.Method != http.MethodDelete || r.ContentLength == 0 {
		return x.plan.Values.Has("dryRun")
	}
	if r.ContentLength < 0 || r.ContentLength > maxDeleteOptionsBytes {
		return false
	}
	body, _ := io.ReadAll(r.Body) // one that is cut short fails as it is forwarded
	r.Body = io.NopCloser(bytes.NewReader(body))
	var options metav1.DeleteOptions
	if wrapped, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00")); isProtobuf {
		var envelope runtime.Unknown
		return envelope.Unmarshal(wrapped) == nil && options.Unmarshal(envelope.Raw) == nil && len(options.DryRun) > 0
	}
	return json.Unmarshal(body, &options) == nil && len(options.DryRun) > 0
}
