package rbac

import (
	"fmt"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
)

func TestAReachChangesOnlyWithItsNamespacesAndIsDatedByThat(t *testing.T) {
	p := NewPolicy()
	for _, k := range kinds {
		p.replace(k, map[ref]object{}, 1)
		p.setWatching(k, true)
	}
	version := 1
	write := func(k kind, eventType, namespace, name, rest string) {
		version++
		send(t, p, k, eventType, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q,"resourceVersion":"%d"},%s}`, namespace, name, version, rest))
	}
	const toSomeone = `"roleRef":{"kind":"ClusterRole","name":"view"},"subjects":[` + someone + `,` + someone + `]`
	const toTeam = `"roleRef":{"kind":"ClusterRole","name":"view"},"subjects":[{"kind":"Group","name":"team"},` + someone + `]`
	user := authenticationv1.UserInfo{Username: "someone", Groups: []string{"team"}}
	last, err := p.Reach(t.Context(), user, Attributes{Verb: "list", Resource: "pods"})
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		kind                             kind
		eventType, namespace, name, rest string
		want                             string
	}{
		{roleBinding, "ADDED", "web", "a", toSomeone, "[] false 0"},
		{clusterRole, "ADDED", "", "view", `"rules":[` + readPods + `]`, "[web] false 3"},
		{roleBinding, "ADDED", "web", "b", toTeam, "[web] false 3"},
		{roleBinding, "DELETED", "web", "a", toSomeone, "[web] false 3"},
		{clusterRole, "MODIFIED", "", "view", `"rules":[` + actAs + `,` + readPods + `]`, "[web] false 3"},
		{clusterRoleBinding, "ADDED", "", "all", toTeam, "[web] true 7"},
		{roleBinding, "DELETED", "web", "b", toTeam, "[] true 7"},
		{clusterRole, "DELETED", "", "view", `"rules":[]`, "[] false 9"},
	} {
		write(step.kind, step.eventType, step.namespace, step.name, step.rest)
		now := last.Again()
		state, _ := last.State()
		if got := fmt.Sprint(now.Namespaces, now.Everywhere, now.Changed); got != step.want || (state == Changed) != (now.Changed != last.Changed) {
			t.Errorf("after %v: got %s, and the state %d", step, got, state)
		}
		last = now
	}

	// A change that has left the log still shows, and nothing is claimed of the versions before.
	write(clusterRole, "ADDED", "", "view", `"rules":[`+readPods+`]`)
	changed := uint64(version)
	for i := range 2 * keptChanges {
		write(roleBinding, "ADDED", "other", fmt.Sprint(i), `"subjects":[{"kind":"User","name":"other"}]`)
	}
	if state, _ := last.State(); state != Changed || last.Again().Horizon < changed {
		t.Errorf("the state is %d, and the horizon %d", state, last.Again().Horizon)
	}
}
