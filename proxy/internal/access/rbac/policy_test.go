package rbac

import (
	"encoding/json"
	"fmt"
	"maps"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const reason = `RBAC: allowed by RoleBinding "readers/web" of ClusterRole "view" to ServiceAccount "agent/web"`

func TestOnlyAWholeReasonOfRBACsNamesAGrant(t *testing.T) {
	for text, want := range map[string]Grant{
		reason: {ref{roleBinding, "web", "readers"}, ref{clusterRole, "", "view"}, "User system:serviceaccount:web:agent"},
		`RBAC: allowed by RoleBinding "a:b/web" of Role "r" to User "https://id.test/#\"x\" to User \"y"`: {
			ref{roleBinding, "web", "a:b"}, ref{role, "web", "r"}, `User https://id.test/#"x" to User "y`,
		},
		`RBAC: allowed by ClusterRoleBinding "b" of ClusterRole "r" to Group "\u00e9quipe"`: {
			ref{clusterRoleBinding, "", "b"}, ref{clusterRole, "", "r"}, "Group équipe",
		},
		`RBAC: allowed by RoleBinding "no-namespace" of Role "r" to User "u"`: {},
		`RBAC: allowed by RoleBinding "b/web" of Role "\q" to User "u"`:       {},
		"":                       {},
		"a gateway: " + reason:   {},
		reason + ", and a quota": {},
	} {
		if got := ParseReason(text); got != want {
			t.Errorf("%s gives %+v, want %+v", text, got, want)
		}
	}
}

func TestAGrantAppliesToItsUserOrToAMemberOfItsGroup(t *testing.T) {
	user := authenticationv1.UserInfo{Username: "alice", Groups: []string{"team"}}
	for s, want := range map[subject]bool{"User alice": true, "Group team": true, "User team": false, "Group alice": false} {
		if (Grant{subject: s}).AppliesTo(user) != want {
			t.Errorf("%s: want %v", s, want)
		}
	}
}

const (
	agent    = `{"kind":"ServiceAccount","name":"agent"}`
	someone  = `{"kind":"User","name":"someone"}`
	readPods = `{"verbs":["list","watch"],"apiGroups":[""],"resources":["pods"]}`
	actAs    = `{"verbs":["impersonate-on:user-info:list"],"apiGroups":[""],"resources":["users"]}`
)

func bindingOf(role, subjects string) string {
	const format = `{"metadata":{"namespace":"web","name":"readers"},` +
		`"roleRef":{"kind":"ClusterRole","name":%q},"subjects":[%s]}`
	return fmt.Sprintf(format, role, subjects)
}

func viewOf(rules string) string { return `{"metadata":{"name":"view"},"rules":[` + rules + `]}` }

func send(t *testing.T, p *Policy, k kind, eventType, object string) {
	t.Helper()
	var m manifest
	if err := json.Unmarshal([]byte(object), &m); err != nil {
		t.Fatal(err)
	}
	kindCopy{policy: p, kind: k}.Apply(watch.EventType(eventType), &m)
}

func TestAChangeIsALossOnlyIfItTakesSomethingAwayAndContradictsOnlyWhatItTakes(t *testing.T) {
	annotated := `{"metadata":{"name":"view","annotations":{"a":"b"}},"rules":[` + readPods + "," + actAs + `]}`
	oneName := `{"verbs":["*"],"apiGroups":["*"],"resources":["*"],"resourceNames":["a"]}`
	everything := `{"verbs":["*"],"apiGroups":["*"],"resources":["*"]}`
	for what, c := range map[string]struct {
		kind              kind
		eventType, object string
		want              Support
		// lost has where a right was lost, and whether one to impersonate may be among them.
		lost string
	}{
		"an annotation":      {clusterRole, "MODIFIED", annotated, Supported, ""},
		"a rule more":        {clusterRole, "MODIFIED", viewOf(oneName + "," + actAs + "," + readPods), Supported, ""},
		"a subject more":     {roleBinding, "MODIFIED", bindingOf("view", someone+","+agent+`,{"name":"x"}`), Supported, ""},
		"another rule":       {clusterRole, "MODIFIED", viewOf(readPods), Supported, "web db impersonation "},
		"a wider rule":       {clusterRole, "MODIFIED", viewOf(everything + "," + actAs), Supported, "web db "},
		"another subject":    {roleBinding, "MODIFIED", bindingOf("view", agent), Supported, "web impersonation "},
		"the rule":           {clusterRole, "MODIFIED", viewOf(actAs), Contradicted, "web db "},
		"all but one name":   {clusterRole, "MODIFIED", viewOf(oneName + "," + actAs), Contradicted, "web db "},
		"the role":           {clusterRole, "DELETED", viewOf(readPods), Contradicted, "web db impersonation "},
		"the subject":        {roleBinding, "MODIFIED", bindingOf("view", someone), Contradicted, "web impersonation "},
		"the binding":        {roleBinding, "DELETED", bindingOf("view", agent), Contradicted, "web impersonation "},
		"the binding's role": {roleBinding, "ADDED", bindingOf("edit", agent), Contradicted, "web impersonation "},
	} {
		p := NewPolicy()
		for _, k := range kinds {
			p.objects[k], p.watching[k] = map[ref]object{}, true
		}
		send(t, p, clusterRole, "ADDED", viewOf(readPods+","+actAs))
		send(t, p, roleBinding, "ADDED", bindingOf("view", agent+","+someone))
		next := p.NextLoss()
		send(t, p, c.kind, c.eventType, c.object)

		lost := ""
		for _, namespace := range []string{"web", "db"} {
			if right, _ := p.LastLoss(namespace); !right.IsZero() {
				lost += namespace + " "
			}
		}
		if _, impersonation := p.LastLoss(""); !impersonation.IsZero() {
			lost += "impersonation "
		}
		got := p.Support(ParseReason(reason), Attributes{Verb: "watch", Resource: "pods"})
		if got != c.want || lost != c.lost || (next != p.NextLoss()) != (c.lost != "") {
			t.Errorf("%s: the support is %d and the loss %q, want %d and %q", what, got, lost, c.want, c.lost)
		}
	}
}

func TestAListShowsALossOnlyWhereItDiffers(t *testing.T) {
	p := NewPolicy()
	p.replace(roleBinding, map[ref]object{}, 1)
	send(t, p, roleBinding, "ADDED", bindingOf("view", agent))
	p.replace(roleBinding, maps.Clone(p.objects[roleBinding]), 2)
	if right, _ := p.LastLoss("web"); !right.IsZero() || p.LastList().IsZero() {
		t.Errorf("an equal list is a loss at %v, and a list at %v", right, p.LastList())
	}
	p.replace(roleBinding, map[ref]object{}, 3)
	if right, _ := p.LastLoss("web"); right.IsZero() {
		t.Error("a binding that is gone is no loss")
	}
}
