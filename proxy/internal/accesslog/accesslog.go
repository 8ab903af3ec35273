// Package accesslog records requests, as lines of the log and as audit.k8s.io/v1 events.
//
// A request is recorded when it ends. One that lasts, such as a watch or an exec, is also recorded when its answer
// begins. A record waits for the name of its user, and the answer never waits for that.
// Nothing of a query is recorded but a pinned name: an exec's command is there, and may hold a secret.
package accesslog

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Log is where records go. Either place may be nil.
type Log struct {
	Lines *zerolog.Logger
	Audit *Audit
}

// IsOn reports whether anything is recorded.
func (l Log) IsOn() bool { return l.Lines != nil || l.Audit != nil }

// Request is a request whose answer has begun.
type Request struct {
	HTTP *http.Request
	// Path is the escaped path within the cluster.
	Cluster, Path string
	Plan          *classify.Plan
	// TokenID is that of an issued token.
	TokenID string
	answer.Outcome
	// Refusal is the message of a 403.
	Refusal string
	// UpstreamAuditID is the cluster's own, if the request was forwarded.
	UpstreamAuditID string
	Began, Answered time.Time
}

// End is how a request ended.
type End struct {
	Time          time.Time
	Bytes, Events uint64
	// Cause is set for a watch.
	Cause string
}

// Trail writes the records of one request. Identify and End are each called once, in any order, by any goroutine.
type Trail struct {
	log  Log
	line line
	// event is nil if there is no audit log.
	event *event
	lasts bool

	// mu guards the rest, and the user of the line and the event.
	mu           sync.Mutex
	isIdentified bool
	end          *End
}

// Begin keeps nothing of the HTTP request that could change.
func (l Log) Begin(r *Request) *Trail {
	t := &Trail{log: l, line: lineOf(r, objectName(r.Plan)), lasts: lasts(r)}
	if l.Audit != nil {
		t.event = eventOf(r)
	}
	return t
}

// Identify gives the user, which is zero for a request that was refused before it had one.
func (t *Trail) Identify(user identity.User) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isIdentified, t.line.user, t.line.groups = true, user.Name, user.Groups()
	if t.event != nil {
		t.event.identify(user)
	}
	if t.lasts {
		t.writeLocked(nil)
	}
	if t.end != nil {
		t.writeLocked(t.end)
	}
}

// End says that the request is over.
func (t *Trail) End(end End) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end = &end
	if t.isIdentified {
		t.writeLocked(t.end)
	}
}

// writeLocked takes nil for the start of an answer.
func (t *Trail) writeLocked(end *End) {
	if t.log.Lines != nil {
		t.line.write(t.log.Lines, end, t.lasts)
	}
	if t.log.Audit != nil {
		t.log.Audit.write(t.event.at(end))
	}
}

// lastingSubresources are those that the API server takes to be long-running.
var lastingSubresources = []string{"attach", "exec", "log", "portforward", "proxy"}

func lasts(r *Request) bool {
	streams := r.Plan.Verb == "watch" || slices.Contains(lastingSubresources, r.Plan.Target.Subresource)
	return r.Code == http.StatusSwitchingProtocols || streams && r.Code == http.StatusOK
}

// objectName is the one in the path or, as at the API server, the one that a list's or a watch's selector pins.
func objectName(p *classify.Plan) string {
	if p.Target.Name != "" || !p.IsRead() || p.Handler == classify.RefuseSelectors {
		return p.Target.Name
	}
	selector, err := query.ParseSelector("", p.Values.Get("fieldSelector"))
	if name := selector.Pinned(query.NameField); err == nil && len(content.IsPathSegmentName(name)) == 0 {
		return name
	}
	return ""
}
