package proxy

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

const (
	maxIncidents = 100
	// incidentAge gives somebody who has been told of trouble the time to look.
	incidentAge = 15 * time.Minute
)

type incidentKey struct {
	kind status.IncidentKind
	user string
}

var cutDetails = map[status.IncidentKind]string{
	status.IncidentStalled: "it read nothing for --stalled-consumer-timeout. See whether it is stuck, or short of CPU.",
	status.IncidentBehind: "it read so slowly that it fell out of the stream's history, and has to list again. " +
		"Give it more CPU, or raise --history-bytes.",
	status.IncidentMemory: "memory was short, and it held the most or had stopped reading. Raise the memory limit.",
}

// cutBy is the incident, if any, that the cause of a watch's end stands for.
func cutBy(cause error) status.IncidentKind {
	switch {
	case errors.Is(cause, deliver.ErrStalled):
		return status.IncidentStalled
	case errors.Is(cause, read.ErrFellBehind):
		return status.IncidentBehind
	default:
		return ""
	}
}

// recordCut leaves a trace of a request that is over, if the proxy cut it off. Its consumer may not notice or say.
func (x *exchange) recordCut() {
	kind := x.cut
	if _, isBusy := errors.AsType[*fair.Refusal](context.Cause(x.ctx)); isBusy && x.w.Refusal() == "" {
		kind = status.IncidentMemory
	} else if x.outermost().w.Stalled() {
		kind = status.IncidentStalled
	}
	if kind == "" {
		return
	}
	incident := x.noteIncident(kind, cutDetails[kind])
	if x.charge.whole == nil {
		x.common.Log.Warn().Str("cluster", x.backend.name()).Str("cause", string(kind)).Str("user", incident.User).
			Str("userAgent", incident.UserAgent).Str("client", incident.Client).Str("resource", incident.Resource).
			Str("detail", incident.Detail).Msg("cut off a consumer")
	}
}

// noteIncident puts an incident in the status of the request's cluster, if it has one.
func (x *exchange) noteIncident(kind status.IncidentKind, detail string) status.Incident {
	// The texts are parts of the request, which they would keep in memory.
	kept := func(text string) string { return strings.Clone(usage.Clip(text)) }
	incident := status.Incident{
		Kind: kind, User: usage.Unidentified, Last: time.Now(), UserAgent: kept(x.in.UserAgent()), Client: x.in.RemoteAddr,
		Resource: kept(x.collection.GroupResource().String()), Detail: detail,
	}
	if x.consumer == nil {
		return incident
	}
	if name, isVouched := x.backend.names.Vouched(x.consumer); isVouched {
		incident.User = kept(name)
	}
	x.backend.incidents.update(incidentKey{kind, incident.User}, func(row *status.Incident) {
		incident.Requests = row.Requests + 1
		*row = incident
	})
	return incident
}
