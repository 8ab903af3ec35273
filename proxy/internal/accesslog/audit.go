package accesslog

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Audit writes events as the API server's log backend does: JSON, one to a line, each in one Write.
type Audit struct {
	mu  sync.Mutex
	out io.Writer
}

// NewAudit returns nil for a nil writer. The writer has to report its own failures, which fail no request.
func NewAudit(out io.Writer) *Audit {
	if out == nil {
		return nil
	}
	return &Audit{out: out}
}

func (a *Audit) write(e event) {
	encoded, _ := json.Marshal(e) // it always encodes
	a.mu.Lock()
	defer a.mu.Unlock()
	_, _ = a.out.Write(append(encoded, '\n'))
}

// event is an Event of audit.k8s.io/v1 at the level Metadata. Its own package would bring in all of k8s.io/apiserver.
type event struct {
	metav1.TypeMeta  `json:",inline"`
	Level            string                     `json:"level"`
	AuditID          string                     `json:"auditID"`
	Stage            string                     `json:"stage"`
	RequestURI       string                     `json:"requestURI"`
	Verb             string                     `json:"verb"`
	User             authenticationv1.UserInfo  `json:"user"`
	ImpersonatedUser *authenticationv1.UserInfo `json:"impersonatedUser,omitempty"`
	SourceIPs        []string                   `json:"sourceIPs,omitempty"`
	UserAgent        string                     `json:"userAgent,omitempty"`
	ObjectRef        *objectReference           `json:"objectRef,omitempty"`
	ResponseStatus   metav1.Status              `json:"responseStatus"`
	Received         metav1.MicroTime           `json:"requestReceivedTimestamp"`
	StageTimestamp   metav1.MicroTime           `json:"stageTimestamp"`
	Annotations      map[string]string          `json:"annotations"`

	mayNotImpersonate bool
}

type objectReference struct {
	Resource    string `json:"resource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
	APIGroup    string `json:"apiGroup,omitempty"`
	APIVersion  string `json:"apiVersion,omitempty"`
	Subresource string `json:"subresource,omitempty"`
}

const annotationPrefix, decisionAnnotation = "watchproxy/", "authorization.k8s.io/decision"

// eventOf returns the event for the start of an answer, without its user.
func eventOf(r *Request) *event {
	plan := r.Plan
	if plan.Verb == "" || plan.Verb == "head" { // the first is of a request that was refused before it had a plan
		plan = new(classify.Describe(r.HTTP, r.Path))
	}
	e := &event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: "audit.k8s.io/v1"},
		Level:    "Metadata", Stage: "ResponseStarted",
		AuditID:    cmp.Or(r.HTTP.Header.Get("Audit-Id"), r.UpstreamAuditID, string(uuid.NewUUID())),
		RequestURI: r.Path, Verb: verbOf(plan, r.HTTP.Method), UserAgent: r.HTTP.UserAgent(),
		ResponseStatus: metav1.Status{Code: int32(r.Code)},
		Received:       metav1.NewMicroTime(r.Began), StageTimestamp: metav1.NewMicroTime(r.Answered),
		Annotations: map[string]string{
			annotationPrefix + "cluster": r.Cluster,
			annotationPrefix + "source":  string(r.Source),
			annotationPrefix + "reason":  string(r.Reason),
		},
	}
	_, refused, byAuthorizer := diagnosis.Refusal(r.Refusal)
	e.mayNotImpersonate = strings.HasPrefix(refused.Verb, "impersonate")
	if decision := decisionOf(r, byAuthorizer); decision != "" && !e.mayNotImpersonate {
		e.Annotations[decisionAnnotation] = decision
	}
	if r.TokenID != "" {
		e.Annotations[annotationPrefix+"token-id"] = r.TokenID
	}
	for _, address := range utilnet.SourceIPs(r.HTTP) {
		e.SourceIPs = append(e.SourceIPs, address.String())
	}
	if t := &plan.Target; plan.IsResource {
		e.ObjectRef = &objectReference{
			Resource: t.Resource, Namespace: t.Namespace, Name: objectName(plan),
			APIGroup: t.Group, APIVersion: t.Version, Subresource: t.Subresource,
		}
		if t.Group == "" && t.Resource == "namespaces" {
			e.ObjectRef.Namespace = t.Name // as the API server has it
		}
	}
	return e
}

// verbOf is empty for a method that means nothing to a resource.
func verbOf(plan *classify.Plan, method string) string {
	switch {
	case plan.Verb != "other" && plan.Verb != "options":
		return plan.Verb
	case plan.IsResource:
		return ""
	default:
		return strings.ToLower(method)
	}
}

// decisionOf is empty for a request that is not known to have come as far as an authorizer.
func decisionOf(r *Request, byAuthorizer bool) string {
	switch {
	case r.Code == http.StatusForbidden && (byAuthorizer || r.Source == source.Proxy || r.HTTP.Method == http.MethodHead):
		return "forbid" // any other 403 is from admission, which comes later
	case r.Code == http.StatusUnauthorized, r.Code == http.StatusTooManyRequests, r.Source == source.Proxy, r.Source == source.Shim:
		return ""
	default:
		return "allow"
	}
}

// identify leaves a 401 with no user, as the API server does.
func (e *event) identify(user identity.User) {
	if e.ResponseStatus.Code == http.StatusUnauthorized {
		return
	}
	if e.User = user.Self; !e.mayNotImpersonate {
		e.ImpersonatedUser = user.ActsAs
	}
}

// at returns the event for the start of the answer or, given one, for its end.
// As at the API server, a 401's one event is of the first stage.
func (e *event) at(end *End) event {
	staged := *e
	if end == nil || e.ResponseStatus.Code == http.StatusUnauthorized {
		return staged
	}
	staged.Stage, staged.StageTimestamp = "ResponseComplete", metav1.NewMicroTime(end.Time)
	staged.Annotations = maps.Clone(e.Annotations)
	staged.Annotations[annotationPrefix+"bytes"] = strconv.FormatUint(end.Bytes, 10)
	if end.Cause != "" {
		staged.Annotations[annotationPrefix+"events"] = strconv.FormatUint(end.Events, 10)
		staged.Annotations[annotationPrefix+"end"] = end.Cause
	}
	return staged
}
