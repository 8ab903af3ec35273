package faults_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- level: Metadata
  resources:
  - {group: "", resources: [secrets, configmaps], resourceNames: [traced]}
  - {group: "", resources: [namespaces], resourceNames: [default]}
  - {group: authorization.k8s.io}
`

type auditEvent struct {
	Kind, APIVersion, Level, Stage string
	AuditID, Verb, UserAgent       string
	SourceIPs                      []string
	User, ImpersonatedUser         auditUser
	ObjectRef                      struct{ Resource, Namespace, Name, APIGroup, APIVersion string }
	ResponseStatus                 struct{ Code int }
	Annotations                    struct {
		Decision string `json:"authorization.k8s.io/decision"`
	}
}

type auditUser struct {
	Username string
	Groups   []string
}

// auditEventsOf returns what the audit log has of one user, so far.
func auditEventsOf(t *testing.T, path string, user bed.User) []auditEvent {
	t.Helper()
	return slices.DeleteFunc(auditEventsIn(t, path), func(event auditEvent) bool { return event.User.Username != user.Name })
}

func auditEventsIn(t *testing.T, path string) (events []auditEvent) {
	t.Helper()
	log, err := os.ReadFile(path)
	bed.Check(t, err)
	for line := range bytes.Lines(log) {
		var event auditEvent
		if json.Unmarshal(line, &event) == nil { // the last line may be partial
			events = append(events, event)
		}
	}
	return events
}

func auditLogTraces(t *testing.T, cluster *bed.Cluster, auditLog string) {
	ownLog := bed.WriteFile(t, "proxy-audit.log", nil)
	r := newRigOn(t, cluster, relay.HTTPOptions{}, "--audit-log-path="+ownLog)
	r.create("traced")
	user := r.direct.NewServiceAccount(r.namespace, "traced")
	r.direct.Grant(user, r.namespace, bed.Read(shared), bed.Read(dedicated))
	// All of the test is on one address, so the consumer says that it comes through a gateway.
	client := r.proxy.Client(user).With("X-Forwarded-For", "192.0.2.7").With("User-Agent", "traced/1")
	const byName = "?fieldSelector=metadata.name%3Dtraced"

	client.With("Audit-Id", "forwarded").Get(r.path(dedicated) + "/traced")
	client.With("Audit-Id", "dedicated").Watch(r.path(dedicated)+byName).Expect(bed.Added, "traced")
	client.With("Audit-Id", "cached").Watch(r.path(shared) + byName + "&resourceVersion=0")

	want := []string{
		"cached create selfsubjectaccessreviews", "dedicated create selfsubjectaccessreviews",
		"dedicated watch secrets", "forwarded get secrets",
	}
	bed.Eventually(t, func() error {
		var got []string
		for _, event := range auditEventsOf(t, auditLog, user) {
			got = append(got, event.AuditID+" "+event.Verb+" "+event.ObjectRef.Resource)
		}
		if slices.ContainsFunc(want, func(event string) bool { return !slices.Contains(got, event) }) {
			return fmt.Errorf("the audit log has %q, want %q", got, want)
		}
		return nil
	})
	for _, event := range auditEventsOf(t, auditLog, user) {
		expect(t, fmt.Sprint("the origin of ", event), fmt.Sprint(event.UserAgent, event.SourceIPs),
			"traced/1[192.0.2.7 127.0.0.1]")
	}
	for _, request := range r.requests.Requests(relay.Token(user.Token)) {
		expect(t, "the hops of "+request.URI, request.Header.Get("X-Forwarded-For"), "192.0.2.7, 127.0.0.1")
	}
	for _, request := range r.requests.Requests(asProxy) {
		expect(t, "the Audit-Id of the proxy's own "+request.URI, request.Header.Get("Audit-Id"), "")
	}
	auditLogsAgree(r, user, auditLog, ownLog)
}

// auditLogsAgree sends the same requests direct and through the proxy, and compares the events that each then has.
func auditLogsAgree(r *rig, user bed.User, clusterLog, proxyLog string) {
	const byName = "?resourceVersion=0&fieldSelector=metadata.name%3Dtraced"
	r.direct.Grant(user, "", bed.Allow("groups", "impersonate"), bed.Allow("serviceaccounts", "impersonate"))
	r.direct.Grant(user, "", bed.Allow("namespaces", "delete"))
	object, account := r.path(shared)+"/traced", "system:serviceaccount:"+r.namespace+":other"
	eventsOf := func(client *bed.Client, log, id string) (events []string) {
		client = client.With("User-Agent", "traced/1").With("X-Forwarded-For", "192.0.2.7").With("Audit-Id", id)
		client.Get(r.path(shared) + byName)
		client.Do(http.MethodDelete, r.path(shared)+"/traced", nil)
		client.Watch(r.path(shared) + byName).Close()
		client.Do(http.MethodHead, object, nil)
		client.Do(http.MethodHead, r.path(shared)+byName, nil)
		client.Do(http.MethodDelete, "/api/v1/namespaces/default?dryRun=All", nil) // which admission refuses
		client.With("Authorization", "Bearer wrong").Do(http.MethodGet, object, nil)
		client.With("Authorization", "Bearer wpx_wrong").Do(http.MethodGet, r.path(shared)+byName, nil)
		client.As(account).Do(http.MethodGet, object, nil)
		client.As(account, "ops").Do(http.MethodGet, r.path(shared)+byName, nil)
		client.As("not-allowed").Do(http.MethodGet, object, nil)
		bed.WaitFor(r.t, "events in "+log, 12, func() int {
			events = nil
			for _, event := range auditEventsIn(r.t, log) {
				if event.AuditID == id && event.Stage != "RequestReceived" {
					event.AuditID = ""
					events = append(events, fmt.Sprintf("%+v\n", event))
				}
			}
			return len(events)
		})
		slices.Sort(events)
		return events
	}
	direct := r.direct.With("Authorization", "Bearer "+user.Token)
	expect(r.t, "the proxy's audit events",
		fmt.Sprint(eventsOf(r.proxy.Client(user), proxyLog, "proxied")), fmt.Sprint(eventsOf(direct, clusterLog, "direct")))
}
