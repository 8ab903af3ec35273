// Package diagnosis turns an upstream failure into its cause and its cure,
// in the same words for logs, errors, status and doctor.
package diagnosis

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/status"
)

// Kind is a class of fault. The values appear in /status and in doctor's JSON.
type Kind = status.FaultKind

// The kinds of fault.
const (
	DNS                Kind = "dns"
	Refused            Kind = "refused"
	Timeout            Kind = "timeout"
	Connection         Kind = "connection"
	UnknownCA          Kind = "unknown-ca"
	WrongName          Kind = "wrong-name"
	ExpiredCertificate Kind = "expired-certificate"
	Credential         Kind = "credential"
	ExecPlugin         Kind = "exec-plugin"
	RBAC               Kind = "rbac"
	Impersonation      Kind = "impersonation"
	Throttled          Kind = "throttled"
	Webhook            Kind = "webhook"
	APIService         Kind = "apiservice"
	Unavailable        Kind = "unavailable"
	Loop               Kind = "loop"
	NotFound           Kind = "not-found"
	Kubeconfig         Kind = "kubeconfig"
	OtherCluster       Kind = "other-cluster"
	Other              Kind = "other"
)

// Attempt is what was tried, where and as whom. Any field may be empty.
type Attempt struct {
	Cluster, Identity, Verb string
	Resource                schema.GroupResource
	// Path is named when there is no Resource.
	Namespace, Path string
}

// action is the attempt in words, such as `list pods in namespace "a"`.
func (a Attempt) action() string {
	object := a.Path
	if a.Resource.Resource != "" {
		object = a.Resource.String()
		if a.Namespace != "" {
			object += fmt.Sprintf(" in namespace %q", a.Namespace)
		}
	}
	if object == "" {
		return ""
	}
	if a.Verb == "" {
		return "reach " + object
	}
	return strings.ToLower(a.Verb) + " " + object
}

// Fault is a failure, explained.
type Fault = status.Fault

// Problem is an error from code that knows cause and cure, but not what was being tried.
type Problem struct {
	Kind        Kind
	Cause, Cure string

	manifest string
}

func (p *Problem) Error() string { return p.Cause }

// Of explains err, which is a transport error, an *apierrors.StatusError or a *Problem.
// A *Fault is returned as it is, and nil gives nil.
func Of(a Attempt, err error) *Fault {
	if err == nil {
		return nil
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault
	}
	p := problemOf(a, err)
	cause := strings.TrimRight(oneLine(p.Cause), ".")
	if action := a.action(); action != "" {
		cause = "can't " + oneLine(action) + ": " + cause
	}
	return &Fault{Kind: p.Kind, Cluster: a.Cluster, Identity: a.Identity, Cause: cause, Cure: p.Cure, Manifest: p.manifest}
}

func problemOf(a Attempt, err error) Problem {
	if known, ok := errors.AsType[*Problem](err); ok {
		return *known
	}
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return ofStatus(a, answer.ErrStatus)
	}
	return ofTransport(err)
}

// oneLine keeps a server's text from breaking a log line or steering a terminal.
func oneLine(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
