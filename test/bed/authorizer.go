package bed

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
)

const (
	webhookThenRBAC = "--authorization-mode=Webhook,RBAC"
	authorizerFile  = "--authorization-config="
	// noCaching is how long the server keeps an answer. Zero would mean its default.
	noCaching = "1ns"
)

// setsAuthorizers reports a flag that names the whole chain of authorizers.
func setsAuthorizers(flag string) bool {
	return flag == webhookThenRBAC || strings.HasPrefix(flag, authorizerFile)
}

// Authorizer is a webhook for a cluster to ask before RBAC. It has no opinion until it is given a rule,
// which is in force at once. The server doesn't ask it about Admin.
type Authorizer struct {
	t                  T
	kubeconfig, config string

	mu      sync.Mutex
	allowed map[userIn]bool
}

type userIn struct{ user, namespace string }

// StartAuthorizer starts a webhook. Give its Flags or its SwitchFlags to StartCluster.
func StartAuthorizer(t T) *Authorizer {
	t.Helper()
	a := &Authorizer{t: t, allowed: map[userIn]bool{}}
	ca := NewCA(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(a.review))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Serving(t).TLS(t)}}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	a.kubeconfig = Kubeconfig(t, KubeContext{Name: "webhook", Endpoint: Endpoint{URL: server.URL, CA: ca.Cert}})
	return a
}

// Allow lets a user do everything in one namespace, whatever RBAC says.
func (a *Authorizer) Allow(user User, namespace string) { a.decide(user, namespace, true) }

// Deny refuses a user everything in one namespace. A request for all namespaces is still left to RBAC.
func (a *Authorizer) Deny(user User, namespace string) { a.decide(user, namespace, false) }

func (a *Authorizer) decide(user User, namespace string, allowed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.allowed[userIn{user.Name, namespace}] = allowed
}

func (a *Authorizer) review(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Spec struct {
			User               string
			ResourceAttributes struct{ Namespace string }
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.mu.Lock()
	allowed, decided := a.allowed[userIn{review.Spec.User, review.Spec.ResourceAttributes.Namespace}]
	a.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(Map{ // The server may be gone.
		"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
		"status": Map{"allowed": allowed, "denied": decided && !allowed},
	})
}

// Flags put the webhook ahead of RBAC for good, in a server of any version.
func (a *Authorizer) Flags() []string {
	return []string{
		webhookThenRBAC, "--authorization-webhook-config-file=" + a.kubeconfig, "--authorization-webhook-version=v1",
		"--authorization-webhook-cache-authorized-ttl=" + noCaching, "--authorization-webhook-cache-unauthorized-ttl=" + noCaching,
	}
}

// SwitchFlags start a server of 1.30 or later with RBAC alone, until Switch.
func (a *Authorizer) SwitchFlags() []string {
	a.t.Helper()
	a.config = WriteFile(a.t, "authorization.json", a.chain(false))
	return []string{authorizerFile + a.config}
}

// Switch puts the webhook ahead of RBAC or takes it away, with no restart, and waits until that is in force.
func (a *Authorizer) Switch(cluster *Cluster, on bool) {
	a.t.Helper()
	Check(a.t, os.WriteFile(a.config+".new", a.chain(on), 0o600))
	Check(a.t, os.Rename(a.config+".new", a.config))

	marker := User{Name: UniqueName("marker")}
	a.Allow(marker, "default")
	cluster.Client(Admin).waitInForce(Binding{Path: a.config, review: Map{
		"user": marker.Name, "resourceAttributes": Map{"namespace": "default", "verb": "get", "resource": "pods"},
	}}, on)
}

func (a *Authorizer) chain(withWebhook bool) []byte {
	a.t.Helper()
	var chain []Map
	if withWebhook {
		chain = append(chain, Map{"type": "Webhook", "name": "bed", "webhook": Map{
			"timeout": "30s", "authorizedTTL": noCaching, "unauthorizedTTL": noCaching, "failurePolicy": "Deny",
			"subjectAccessReviewVersion": "v1", "matchConditionSubjectAccessReviewVersion": "v1",
			"connectionInfo": Map{"type": "KubeConfigFile", "kubeConfigFile": a.kubeconfig},
		}})
	}
	config, err := json.Marshal(Map{
		"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthorizationConfiguration",
		"authorizers": append(chain, Map{"type": "RBAC", "name": "rbac"}),
	})
	Check(a.t, err)
	return config
}

var guarded struct {
	sync.Mutex
	cluster    *Cluster
	authorizer *Authorizer
}

// SharedWithAuthorizer returns the test binary's second cluster, and the webhook that it asks before RBAC.
// A user from either cluster's NewUser is known to both, and is handed out once.
func SharedWithAuthorizer(t T) (*Cluster, *Authorizer) {
	t.Helper()
	first := Shared(t)
	guarded.Lock()
	defer guarded.Unlock()
	if guarded.cluster == nil {
		owner := outliving{t, shared.owner}
		guarded.authorizer = StartAuthorizer(owner)
		guarded.cluster = StartCluster(owner, guarded.authorizer.Flags()...)
		guarded.cluster.usersTaken = first.usersTaken
	}
	return guarded.cluster.lentTo(t), guarded.authorizer
}
