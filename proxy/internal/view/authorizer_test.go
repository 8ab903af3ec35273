package view

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const alice, team = "User alice", "Group team"

// binding gives a subject a ClusterRole that is named for the one resource that it allows. With no namespace
// it is a ClusterRoleBinding.
type binding struct{ namespace, subject, role string }

func (b binding) name() string { return strings.ReplaceAll(b.subject, " ", "-") + "-" + b.role }

func (b binding) kind() string {
	if b.namespace == "" {
		return "ClusterRoleBinding"
	}
	return "RoleBinding"
}

func (b binding) json(version uint64) string {
	kind, name, _ := strings.Cut(b.subject, " ")
	return fmt.Sprintf(`{"kind":%q,"apiVersion":"rbac.authorization.k8s.io/v1",`+
		`"metadata":{"namespace":%q,"name":%q,"resourceVersion":"%d"},`+
		`"subjects":[{"kind":%q,"name":%q}],"roleRef":{"kind":"ClusterRole","name":%q}}`,
		b.kind(), b.namespace, b.name(), version, kind, name, b.role)
}

type bindingEvent struct {
	binding
	isAdded bool
	version uint64
}

// authorizer is a model cluster's RBAC. As a RoundTripper it serves the objects, whose versions are the model's.
type authorizer struct {
	model   *kubetest.Cluster
	reviews atomic.Int64

	mu       sync.Mutex
	bindings map[binding]uint64
	events   []bindingEvent
	changed  chan struct{}
	// groups are alice's. A review takes latency, and fails if its path has the text in failing.
	groups  []string
	latency time.Duration
	failing string
	isDown  bool
	// expired is the oldest version that can be watched from.
	expired uint64
}

func newAuthorizer(model *kubetest.Cluster) *authorizer {
	return &authorizer{model: model, bindings: map[binding]uint64{}, changed: make(chan struct{})}
}

// change returns once the proxies have seen it.
func (a *authorizer) change(edit func()) {
	a.mu.Lock()
	edit()
	close(a.changed)
	a.changed = make(chan struct{})
	a.mu.Unlock()
	synctest.Wait()
}

func (a *authorizer) write(b binding, isAdded bool) {
	a.change(func() {
		a.model.WriteElsewhere()
		version := a.model.Version()
		if a.bindings[b] = version; !isAdded {
			delete(a.bindings, b)
		}
		a.events = append(a.events, bindingEvent{b, isAdded, version})
	})
}

func (a *authorizer) bind(namespace, subject, role string) {
	a.write(binding{namespace, subject, role}, true)
}
func (a *authorizer) unbind(namespace, subject, role string) {
	a.write(binding{namespace, subject, role}, false)
}

// reasonFor says why alice may read pods in a namespace, or is "".
func (a *authorizer) reasonFor(namespace string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	subjects := []string{alice}
	for _, group := range a.groups {
		subjects = append(subjects, "Group "+group)
	}
	for _, subject := range subjects {
		for _, b := range []binding{{"", subject, "pods"}, {namespace, subject, "pods"}} {
			if kind, name, _ := strings.Cut(subject, " "); a.bindings[b] != 0 {
				return fmt.Sprintf(`RBAC: allowed by %s %q of ClusterRole "pods" to %s %q`,
					b.kind(), strings.TrimSuffix(b.name()+"/"+b.namespace, "/"), kind, name)
			}
		}
	}
	return ""
}

func (a *authorizer) review(r *http.Request) (*http.Response, error) {
	a.reviews.Add(1)
	a.mu.Lock()
	groups, _ := json.Marshal(a.groups)
	latency, failing, isDown := a.latency, a.failing, a.isDown
	a.mu.Unlock()
	time.Sleep(latency)
	switch {
	case isDown:
		return nil, io.ErrClosedPipe
	case failing != "" && strings.Contains(r.URL.Path, failing):
		return kubetest.Response(http.StatusInternalServerError, ""), nil
	case path.Base(r.URL.Path) == "selfsubjectreviews":
		return kubetest.Response(http.StatusCreated, `{"status":{"userInfo":{"username":"alice","groups":`+string(groups)+`}}}`), nil
	}
	var review authorizationv1.SelfSubjectAccessReview
	if body, _ := io.ReadAll(r.Body); wire.Unmarshal(body, &review) != nil {
		return kubetest.Response(http.StatusBadRequest, ""), nil
	}
	reason := a.reasonFor(review.Spec.ResourceAttributes.Namespace)
	const answer = `{"kind":"SelfSubjectAccessReview","status":{"allowed":%v,"reason":%q}}`
	return kubetest.Response(http.StatusCreated, fmt.Sprintf(answer, reason != "", reason)), nil
}

func (a *authorizer) RoundTrip(r *http.Request) (*http.Response, error) {
	kind := map[string]string{
		"roles": "Role", "clusterroles": "ClusterRole", "rolebindings": "RoleBinding", "clusterrolebindings": "ClusterRoleBinding",
	}[path.Base(r.URL.Path)]
	a.mu.Lock()
	defer a.mu.Unlock()
	from := wire.ParseVersion(r.URL.Query().Get("resourceVersion"))
	switch isWatch := r.URL.Query().Has("watch"); {
	case a.isDown:
		return nil, io.ErrClosedPipe
	case isWatch && from < a.expired:
		return kubetest.Response(http.StatusGone, ""), nil
	case isWatch:
		body, out := io.Pipe()
		go a.send(r.Context(), out, kind, from)
		response := kubetest.Response(http.StatusOK, "")
		response.Body = body
		return response, nil
	}
	var items []string
	for b, version := range a.bindings {
		if b.kind() == kind {
			items = append(items, b.json(version))
		}
	}
	for _, role := range []string{"pods", "secrets"} {
		if kind == "ClusterRole" {
			items = append(items, fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"1"},`+
				`"rules":[{"verbs":["*"],"apiGroups":[""],"resources":[%[1]q]}]}`, role))
		}
	}
	const list = `{"kind":"%sList","apiVersion":"rbac.authorization.k8s.io/v1","metadata":{"resourceVersion":"%d"},"items":[%s]}`
	return kubetest.Response(http.StatusOK, fmt.Sprintf(list, kind, a.model.Version(), strings.Join(items, ","))), nil
}

func (a *authorizer) send(ctx context.Context, out *io.PipeWriter, kind string, from uint64) {
	defer context.AfterFunc(ctx, func() { out.CloseWithError(ctx.Err()) })()
	defer out.CloseWithError(io.ErrUnexpectedEOF)
	for sent := 0; ctx.Err() == nil; {
		a.mu.Lock()
		events, changed, isDown := a.events, a.changed, a.isDown
		a.mu.Unlock()
		if isDown {
			return
		}
		for ; sent < len(events); sent++ {
			if e := events[sent]; e.kind() == kind && e.version > from {
				change := map[bool]string{true: "ADDED", false: "DELETED"}[e.isAdded]
				_, _ = fmt.Fprintf(out, `{"type":%q,"object":%s}`+"\n", change, e.json(e.version))
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
