package accesslog

import (
	"cmp"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// line is what the lines of one request have in common.
type line struct {
	cluster, verb, path        string
	client, userAgent, tokenID string
	// target has no Resource for a non-resource path.
	target apipath.Target
	answer.Outcome
	began, answered time.Time
}

func lineOf(r *Request, name string) line {
	l := line{
		cluster: r.Cluster, verb: cmp.Or(r.Plan.Verb, "other"), path: r.Path,
		client: r.HTTP.RemoteAddr, userAgent: r.HTTP.UserAgent(), tokenID: r.TokenID,
		Outcome: r.Outcome, began: r.Began, answered: r.Answered,
	}
	if r.Plan.IsResource {
		l.target = r.Plan.Target
		l.target.Name = name
	}
	return l
}

// write gives each request one line whose message is "request", so that those can be counted.
func (l *line) write(log *zerolog.Logger, user *identity.User, end *End, lasts bool) {
	event := log.Info().Str("cluster", l.cluster).Str("verb", l.verb)
	if t := &l.target; t.Resource != "" {
		event.Stringer("resource", t.GroupResource()).Str("subresource", t.Subresource).
			Str("namespace", t.Namespace).Str("name", t.Name)
	}
	event.Str("path", l.path).Int("code", l.Code).Str("source", string(l.Source)).Str("reason", string(l.Reason)).
		Str("client", l.client).Str("userAgent", l.userAgent).Dur("took", l.answered.Sub(l.began))
	if user.Name != "" {
		event.Str("user", user.Name).Strs("groups", user.Groups())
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
