package access

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

// The kinds of request that the fake tells apart.
const (
	accessReview = "access review"
	selfReview   = "self review"
	realRequest  = "real request"
	rbacRequest  = "RBAC"
)

// hang is a fault: the request is never answered.
const hang = -1

// right is a binding with a role of its own, both of its name, for every verb on every resource.
type right struct {
	name, user string
	// group takes the place of user. namespace and object narrow the right, and verb replaces every verb.
	group, namespace, object, verb string
	// noName narrows it to the name "", as a template does whose value is missing.
	noName bool
}

// fake is a cluster with an RBAC authorizer. A token is its user's name, unless users has it.
type fake struct {
	mu     sync.Mutex
	rights map[string]right
	// enforced are the rights that the authorizer goes by, and groups those of each user.
	enforced map[string]right
	groups   map[string][]string
	users    map[string]string
	// reason, if set, replaces that of every review.
	reason string
	// fault returns a status, hang or zero.
	fault   func(kind, user string) int
	latency time.Duration
	// requests has the kind of each that a consumer has made.
	requests []string
	version  int
	watches  map[string]chan string
}

func newFake() *fake {
	return &fake{
		rights: map[string]right{}, enforced: map[string]right{}, groups: map[string][]string{},
		users: map[string]string{},
		fault: func(string, string) int { return 0 }, watches: map[string]chan string{}, version: 1,
	}
}

func (f *fake) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// fail gives that fault to the user's requests of those kinds. The user "" is everybody.
func (f *fake) fail(fault int, user string, kinds ...string) {
	f.with(func() {
		f.fault = func(kind, from string) int {
			if (user == "" || user == from) && slices.Contains(kinds, kind) {
				return fault
			}
			return 0
		}
	})
}

func (f *fake) heal() { f.fail(0, "") }

// take returns how many requests of each kind consumers have made since it was last called.
func (f *fake) take() (counts map[string]int, total int) {
	counts = map[string]int{}
	f.with(func() {
		for _, kind := range f.requests {
			counts[kind]++
		}
		total, f.requests = len(f.requests), nil
	})
	return counts, total
}

func (f *fake) grant(r right) {
	f.with(func() {
		f.rights[r.name], f.enforced[r.name] = r, r
		f.publishLocked("ADDED", "clusterroles", r)
		f.publishLocked("ADDED", r.bindings(), r)
	})
}

// revoke deletes a binding. The authorizer notices after lag.
func (f *fake) revoke(name string, lag time.Duration) {
	f.with(func() {
		r := f.rights[name]
		delete(f.rights, name)
		f.publishLocked("DELETED", r.bindings(), r)
		if lag == 0 {
			delete(f.enforced, name)
		} else {
			time.AfterFunc(lag, func() { f.with(func() { delete(f.enforced, name) }) })
		}
	})
}

func (f *fake) publishLocked(eventType, resource string, r right) {
	f.version++
	if events := f.watches[resource]; events != nil {
		events <- fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", eventType, r.manifest(resource, f.version))
	}
}

func (r right) bindings() string {
	if r.namespace == "" {
		return "clusterrolebindings"
	}
	return "rolebindings"
}

func (r right) subject() rbacv1.Subject {
	if r.group != "" {
		return rbacv1.Subject{Kind: "Group", Name: r.group}
	}
	return rbacv1.Subject{Kind: "User", Name: r.user}
}

func (r right) manifest(resource string, version int) []byte {
	var role rbacv1.ClusterRole
	role.Name, role.ResourceVersion = r.name, fmt.Sprint(version)
	role.Rules = []rbacv1.PolicyRule{{
		Verbs: []string{cmp.Or(r.verb, "*")}, APIGroups: []string{"*"}, Resources: []string{"*"},
		ResourceNames: strings.Fields(r.object),
	}}
	if r.noName {
		role.Rules[0].ResourceNames = []string{""}
	}
	text, _ := json.Marshal(role)
	if resource != "clusterroles" {
		binding := rbacv1.RoleBinding{ObjectMeta: role.ObjectMeta, Subjects: []rbacv1.Subject{r.subject()}}
		binding.Namespace, binding.RoleRef = r.namespace, rbacv1.RoleRef{Kind: "ClusterRole", Name: r.name}
		text, _ = json.Marshal(binding)
	}
	return text
}

// authorizeLocked returns the reason, or "" for a refusal.
func (f *fake) authorizeLocked(user string, a authorizationv1.ResourceAttributes) string {
	within := func(limit, value string) bool { return limit == "" || limit == value }
	for _, name := range slices.Sorted(maps.Keys(f.enforced)) {
		r := f.enforced[name]
		applies := r.user == user || slices.Contains(f.groups[user], r.group)
		applies = applies && (!r.noName || a.Name == "")
		if !applies || !within(r.namespace, a.Namespace) || !within(r.object, a.Name) || !within(r.verb, a.Verb) {
			continue
		}
		binding := fmt.Sprintf("ClusterRoleBinding %q", name)
		if r.namespace != "" {
			binding = fmt.Sprintf("RoleBinding %q", name+"/"+r.namespace)
		}
		s := r.subject()
		return cmp.Or(f.reason, fmt.Sprintf("RBAC: allowed by %s of ClusterRole %q to %s %q", binding, name, s.Kind, s.Name))
	}
	return ""
}

func (f *fake) RoundTrip(r *http.Request) (*http.Response, error) {
	user, kind := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), realRequest
	switch {
	case user == "":
		kind = rbacRequest
	case strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews"):
		kind = accessReview
	case strings.HasSuffix(r.URL.Path, "/selfsubjectreviews"):
		kind = selfReview
	}
	var fault int
	var latency time.Duration
	f.with(func() {
		fault = f.fault(kind, user)
		if kind != rbacRequest {
			f.requests, latency = append(f.requests, kind), f.latency
		}
	})
	if fault == hang {
		latency = time.Hour
	}
	select {
	case <-time.After(latency):
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	if fault != 0 {
		return respond(fault, "")
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	user = cmp.Or(f.users[user], user)
	switch kind {
	case rbacRequest:
		return f.serveRBACLocked(r)
	case selfReview:
		groups, _ := json.Marshal(f.groups[user])
		return respond(http.StatusCreated, fmt.Sprintf(`{"status":{"userInfo":{"username":%q,"groups":%s}}}`, user, groups))
	case accessReview:
		var review authorizationv1.SelfSubjectAccessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Status.Reason = f.authorizeLocked(user, *review.Spec.ResourceAttributes)
		review.Status.Allowed = review.Status.Reason != ""
		text, _ := json.Marshal(review)
		return respond(http.StatusCreated, string(text))
	default:
		return f.serveRealLocked(r, user)
	}
}

func (f *fake) serveRealLocked(r *http.Request, user string) (*http.Response, error) {
	target, _ := apipath.Parse(r.URL.Path)
	a := authorizationv1.ResourceAttributes{Verb: "get", Namespace: target.Namespace, Name: target.Name}
	if query := r.URL.Query(); a.Name == "" {
		a.Verb = map[bool]string{false: "list", true: "watch"}[query.Has("watch")]
		a.Name, _ = fields.ParseSelectorOrDie(query.Get("fieldSelector")).RequiresExactMatch("metadata.name")
	}
	as := r.Header.Get("Impersonate-User")
	mayAct := as == "" || f.authorizeLocked(user, authorizationv1.ResourceAttributes{Verb: "impersonate"}) != ""
	if !mayAct || f.authorizeLocked(cmp.Or(as, user), a) == "" {
		return respond(http.StatusForbidden, "")
	}
	return respond(http.StatusOK, "")
}

func (f *fake) serveRBACLocked(r *http.Request) (*http.Response, error) {
	resource := path.Base(r.URL.Path)
	if r.URL.Query().Has("watch") {
		f.watches[resource] = make(chan string, 10_000)
		response, err := respond(http.StatusOK, "")
		response.Body = io.NopCloser(lines{r.Context(), f.watches[resource]})
		return response, err
	}
	var items []string
	for _, right := range f.rights {
		if resource == "clusterroles" || resource == right.bindings() {
			items = append(items, string(right.manifest(resource, f.version)))
		}
	}
	const format = `{"kind":"List","metadata":{"resourceVersion":"%d"},"items":[%s]}`
	return respond(http.StatusOK, fmt.Sprintf(format, f.version, strings.Join(items, ",")))
}

// cutRBAC ends the watches of RBAC.
func (f *fake) cutRBAC() {
	f.with(func() {
		for _, events := range f.watches {
			close(events)
		}
		clear(f.watches)
	})
}

// lines is the body of a watch. Each of its lines fits a reader's first buffer.
type lines struct {
	ctx    context.Context
	events <-chan string
}

func (l lines) Read(p []byte) (int, error) {
	select {
	case line, open := <-l.events:
		if !open {
			return 0, io.EOF
		}
		return copy(p, line), nil
	case <-l.ctx.Done():
		return 0, l.ctx.Err()
	}
}

func respond(code int, body string) (*http.Response, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}
