package accesslog

import (
	"cmp"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// line is what the lines of one request have in common.
type line struct {
	cluster, verb, path        string
	client, userAgent, tokenID string
	// name is the object's, which the path may not have.
	name string
	// user and groups are set once they are known.
	user   string
	groups []string
	answer.Outcome
	began time.Time
	took  time.Duration
}

func lineOf(r *Request, name string) line {
	return line{
		cluster: r.Cluster, verb: cmp.Or(r.Plan.Verb, "other"), path: r.Path, name: name,
		client: r.HTTP.RemoteAddr, userAgent: r.HTTP.UserAgent(), tokenID: r.TokenID,
		Outcome: r.Outcome, began: r.Began, took: r.Answered.Sub(r.Began),
	}
}

// write gives each request one line whose message is "request", so that those can be counted.
func (l *line) write(log *zerolog.Logger, end *End, lasts bool) {
	event := log.Info().Str("cluster", l.cluster).Str("verb", l.verb)
	if t, isResource := apipath.Parse(l.path); isResource {
		event.Stringer("resource", t.GroupResource()).Str("subresource", t.Subresource).
			Str("namespace", t.Namespace).Str("name", cmp.Or(l.name, t.Name))
	}
	event.Str("path", l.path).Int("code", l.Code).Str("source", string(l.Source)).Str("reason", string(l.Reason)).
		Str("client", l.client).Str("userAgent", l.userAgent).Dur("took", l.took)
	if l.user != "" {
		event.Str("user", l.user).Strs("groups", l.groups)
	}
	if l.tokenID != "" {
		event.Str("tokenID", l.tokenID)
	}
	if end != nil {
		event.Uint64("bytes", end.Bytes).Dur("lasted", end.Time.Sub(l.began))
	}
	switch {
	case end == nil || !lasts:
		event.Msg("request")
	case end.Cause != "":
		event.Uint64("events", end.Events).Str("cause", end.Cause).Msg("watch ended")
	default:
		event.Msg("request ended")
	}
}
