package core_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

var (
	rbacSeed  = flag.Uint64("rbac-seed", 2, "the seed of the random changes to RBAC")
	rbacSteps = flag.Int("rbac-steps", 8, "how many random changes to make to RBAC")
)

const (
	// quietResource has no objects, so that a watch of it gets nothing but its end.
	quietResource = "replicationcontrollers"
	// roleCount is how many roles there can be in each place. The ClusterRole of number 0 aggregates others.
	roleCount, bindingCount = 3, 3
)

// rbacWorld makes random changes to a few roles and bindings, each of which is one step for the authorizer.
type rbacWorld struct {
	*fixture
	random *rand.Rand
	// places are "" for the cluster, and then two namespaces.
	places   []string
	subjects []bed.Map
	// roles and bindings are those that exist, by path. aggregated has the ClusterRoles that number 0 gathers.
	roles      map[string][]bed.Rule
	bindings   map[string]bed.Map
	aggregated map[string]bool
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *rbacWorld) name(number int) string { return fmt.Sprint(w.namespace, "-", number) }

func (w *rbacWorld) path(resource, place string, number int) string {
	if place == "" {
		resource = "cluster" + resource
	}
	return bed.Collection(rbacAPI, resource, place) + "/" + w.name(number)
}

// put creates or replaces an object.
func (w *rbacWorld) put(path string, object, labels bed.Map) string {
	object["metadata"] = bed.Map{"name": path[strings.LastIndex(path, "/")+1:], "labels": labels}
	w.admin.Must(http.MethodPut, path, object)
	return fmt.Sprint("put ", path, " ", object)
}

func (w *rbacWorld) putRole(path string, rules []bed.Rule) string {
	w.roles[path] = rules
	return w.put(path, bed.Map{"rules": rules}, bed.Map{w.namespace: fmt.Sprint(w.aggregated[path])})
}

func (w *rbacWorld) randomRules() (rules []bed.Rule) {
	for range 1 + w.random.IntN(2) {
		rule := bed.Allow(pick(w.random, quietResource, quietResource, quietResource, "podtemplates"))
		rule.Verbs = pick(w.random, []string{"list"}, []string{"watch"}, []string{"list", "watch"}, []string{"*"})
		rule.ResourceNames = pick(w.random, nil, nil, []string{"x"}, []string{"x", "y"})
		rules = append(rules, rule)
	}
	return rules
}

func (w *rbacWorld) putBinding(place string, number int) string {
	path := w.path("rolebindings", place, number)
	if w.bindings[path] == nil { // a roleRef can't be changed
		kind := "ClusterRole"
		if place != "" {
			kind = pick(w.random, "ClusterRole", "Role")
		}
		w.bindings[path] = bed.Map{"kind": kind, "name": w.name(w.random.IntN(roleCount))}
	}
	subjects := []bed.Map{pick(w.random, w.subjects...), pick(w.random, w.subjects...)}
	return w.put(path, bed.Map{"roleRef": w.bindings[path], "subjects": subjects[w.random.IntN(2):]}, nil)
}

// aggregate does the controller manager's work, which the test's control plane lacks.
func (w *rbacWorld) aggregate() {
	var rules []bed.Rule
	for _, path := range slices.Sorted(maps.Keys(w.aggregated)) {
		if w.aggregated[path] {
			rules = append(rules, w.roles[path]...)
		}
	}
	selector := bed.Map{"clusterRoleSelectors": []bed.Map{{"matchLabels": bed.Map{w.namespace: "true"}}}}
	w.put(w.path("roles", "", 0), bed.Map{"rules": rules, "aggregationRule": selector}, nil)
}

// change makes one change, and says what it was.
func (w *rbacWorld) change() string {
	defer w.aggregate()
	place, number := pick(w.random, w.places...), w.random.IntN(bindingCount)
	role, binding := w.path("roles", place, 1+w.random.IntN(roleCount-1)), w.path("rolebindings", place, number)
	switch choice := w.random.IntN(8); {
	case choice == 0 && w.roles[role] != nil:
		delete(w.roles, role)
		w.admin.Delete(role)
		return "delete " + role
	case choice == 1 && w.bindings[binding] != nil:
		delete(w.bindings, binding)
		w.admin.Delete(binding)
		return "delete " + binding
	case choice == 2:
		role = w.path("roles", "", 1+w.random.IntN(roleCount-1))
		w.aggregated[role] = !w.aggregated[role]
		return w.putRole(role, w.roles[role])
	case choice <= 4:
		return w.putRole(role, w.randomRules())
	default:
		return w.putBinding(place, number)
	}
}

// settle returns once the server's authorizer has seen every change: a later one of each kind is in force.
func (w *rbacWorld) settle(marker bed.User) {
	w.admin.Grant(marker, "", bed.Read("markers"))
	w.admin.Grant(marker, w.namespace, bed.Read("markers"))
}

// populate makes the first roles and bindings.
func (w *rbacWorld) populate() {
	for _, place := range w.places {
		for number := 1; number < roleCount; number++ {
			path := w.path("roles", place, number)
			w.aggregated[path] = place == ""
			w.putRole(path, w.randomRules())
		}
		for number := range bindingCount - 1 {
			w.putBinding(place, number)
		}
	}
	w.aggregate()
}

// rbacRead is a list or a watch by one caller, and the watch that is open through the proxy, if any.
type rbacRead struct {
	who, verb, path string
	direct, proxied *bed.Client
	open            *bed.Watch
}

func (r *rbacRead) verdict(t *testing.T, client *bed.Client) int {
	if r.verb == "list" {
		return get(client, r.path).Code
	}
	watch := tryWatch(t, client, r.path)
	watch.Close()
	return watch.Code
}

func TestAfterAnyChangeToRBACEveryVerdictAndOpenWatchAgreesWithTheCluster(t *testing.T) {
	t.Parallel()
	webhook := bed.StartAuthorizer(t)
	f := newFixtureOn(t, bed.StartCluster(t, webhook.SwitchFlags()...))
	proxy := bed.StartProxy(t, f.Endpoint)
	here, there := f.namespace, f.admin.NewNamespace()
	user, deputy, marker := f.NewUser(), f.NewUser(), f.NewUser()
	f.admin.Grant(deputy, "", bed.Allow("users", "impersonate"), bed.Allow("groups", "impersonate"))
	callers := []caller{
		{user: user}, {user: f.admin.NewServiceAccount(here, "a")}, {user: f.admin.NewServiceAccount(there, "b")},
		{deputy, user.Name, []string{"system:serviceaccounts:" + there}},
		{user: f.admin.NewToken(here, "a")}, {user: f.admin.NewToken(here, "a")}, // a crowd, which shares decisions
	}
	webhook.Deny(callers[1].user, there)
	webhook.Allow(user, there)
	w := &rbacWorld{
		fixture: f, random: rand.New(rand.NewPCG(*rbacSeed, 0)), places: []string{"", here, there},
		roles: map[string][]bed.Rule{}, bindings: map[string]bed.Map{}, aggregated: map[string]bool{},
		subjects: []bed.Map{
			{"kind": "User", "name": user.Name}, {"kind": "ServiceAccount", "namespace": here, "name": "a"},
			{"kind": "Group", "name": "system:serviceaccounts:" + here},
			{"kind": "Group", "name": "system:serviceaccounts:" + there},
		},
	}
	var reads []*rbacRead
	for _, c := range callers {
		direct, proxied := c.client(t, f.Endpoint), c.client(t, proxy.Endpoint)
		for _, target := range [][2]string{{here, "x"}, {here, "y"}, {there, "x"}, {here, ""}, {there, ""}, {"", ""}} {
			path := bed.Collection("v1", quietResource, target[0]) + "?" + anyVersion
			if target[1] != "" {
				path += "&fieldSelector=metadata.name%3D" + target[1]
			}
			for _, verb := range []string{"list", "watch"} {
				reads = append(reads, &rbacRead{who: c.user.Name, verb: verb, path: path, direct: direct, proxied: proxied})
			}
		}
	}

	w.populate()
	ended := 0
	for step := range *rbacSteps {
		t.Logf("step %d: %s", step, w.change())
		w.settle(marker)
		if step%4 == 3 {
			// The cluster tells nobody of this, and would leave these watches open itself.
			for _, r := range reads {
				if r.open != nil && strings.Contains(r.path, there) {
					r.open.Close()
					r.open = nil
				}
			}
			webhook.Switch(f.Cluster, step%8 == 3)
		}
		w.random.Shuffle(len(reads), func(i, j int) { reads[i], reads[j] = reads[j], reads[i] })
		ended += agreeWithCluster(t, proxy, reads)
	}
	t.Logf("%d watches lost their right", ended)
	if ended == 0 {
		t.Error("no change took a right from an open watch")
	}
}

// agreeWithCluster checks the open watches and then each verdict, and opens every watch that is allowed.
// It returns how many watches have ended.
func agreeWithCluster(t *testing.T, proxy *bed.Proxy, reads []*rbacRead) (ended int) {
	t.Helper()
	// This is too short for an open watch's decision to run out, so the proxy must have seen the change.
	// The chain of authorizers is looked at again well within it.
	const settling = 20 * time.Second
	want, open := map[*rbacRead]int{}, 0
	for _, r := range reads {
		want[r] = r.verdict(t, r.direct)
		if r.open != nil && want[r] == http.StatusOK {
			open++
		}
	}
	// The watches come first, since a new read that is refused would give the proxy a hint.
	bed.Within(t, settling, func() error { return consumersAre(proxy, open) })
	for _, r := range reads {
		if r.open != nil && want[r] != http.StatusOK {
			endsWith(t, r.open, http.StatusForbidden)
			r.open, ended = nil, ended+1
		}
	}

	for _, r := range reads {
		bed.Within(t, settling, func() error {
			if got := r.verdict(t, r.proxied); got != want[r] {
				return fmt.Errorf("%s, to %s %s: %d through the proxy, and %d directly", r.who, r.verb, r.path, got, want[r])
			}
			return nil
		})
		if r.verb == "watch" && r.open == nil && want[r] == http.StatusOK {
			r.open = r.proxied.Watch(r.path)
		}
	}
	return ended
}
