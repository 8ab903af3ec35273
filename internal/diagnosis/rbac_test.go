package diagnosis

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

func parseManifest(t *testing.T, manifest string) (role rbacv1.Role, binding rbacv1.RoleBinding) {
	t.Helper()
	documents := strings.Split(manifest, "\n---\n")
	if len(documents) != 2 || yaml.UnmarshalStrict([]byte(documents[0]), &role) != nil || yaml.UnmarshalStrict([]byte(documents[1]), &binding) != nil {
		t.Fatalf("not a role and its binding:\n%s", manifest)
	}
	if binding.Kind != role.Kind+"Binding" || binding.RoleRef.Kind != role.Kind || binding.RoleRef.Name != role.Name || binding.Namespace != role.Namespace {
		t.Fatalf("the binding is not the role's:\n%s", manifest)
	}
	return role, binding
}

func TestManifestGrantsExactlyWhatWasRefused(t *testing.T) {
	names := map[string]bool{}
	for message, want := range map[string]string{
		`pods is forbidden: User "bob" cannot watch resource "pods" in API group "" at the cluster scope`:                                                                    `rbac ClusterRole/ User//bob [""] ["pods"] [] [] ["list" "watch"]`,
		`jobs.batch is forbidden: User "system:serviceaccount:ops:cd" cannot list resource "jobs" in API group "batch" in the namespace "123": RBAC: role "x" not found`:     `rbac Role/123 ServiceAccount/ops/cd ["batch"] ["jobs"] [] [] ["list" "watch"]`,
		`pods "web" is forbidden: User "bob" cannot get resource "pods/log" in API group "" in the namespace "no"`:                                                           `rbac Role/no User//bob [""] ["pods/log"] ["web"] [] ["get"]`,
		`forbidden: User "bob" cannot get path "/metrics"`:                                                                                                                   `rbac ClusterRole/ User//bob [] [] [] ["/metrics"] ["get"]`,
		`groups "R&D" is forbidden: User "a&amp;b &lt;c&gt;" cannot impersonate resource "groups" in API group "" at the cluster scope`:                                      `impersonation ClusterRole/ User//a&b <c> [""] ["groups"] ["R&D"] [] ["impersonate"]`,
		`serviceaccounts "cd" is forbidden: User "bob" cannot impersonate resource "serviceaccounts" in API group "" in the namespace "ops"`:                                 `impersonation Role/ops User//bob [""] ["serviceaccounts"] ["cd"] [] ["impersonate"]`,
		`userextras.authentication.k8s.io "v" is forbidden: User "bob" cannot impersonate resource "userextras/k" in API group "authentication.k8s.io" at the cluster scope`: `impersonation ClusterRole/ User//bob ["authentication.k8s.io"] ["userextras/k"] ["v"] [] ["impersonate"]`,
	} {
		f := Of(Attempt{}, answered(403, message))
		role, binding := parseManifest(t, f.Manifest)
		rule, subject := role.Rules[0], binding.Subjects[0]
		got := fmt.Sprintf("%s %s/%s %s/%s/%s %q %q %q %q %q", f.Kind, role.Kind, role.Namespace, subject.Kind, subject.Namespace, subject.Name,
			rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs, rule.Verbs)
		if got != want || len(role.Rules) != 1 || len(binding.Subjects) != 1 {
			t.Errorf("%s\n got %s\nwant %s", message, got, want)
		}
		if names[role.Name] {
			t.Errorf("two manifests would overwrite each other as %s", role.Name)
		}
		names[role.Name] = true
	}
}

func TestNamesStayTextInAManifest(t *testing.T) {
	for _, name := range []string{"null", "007", "yes", `a"b\c`, "x\n---\nkind: ClusterRoleBinding", "#: {[*&", "Zoë 😀\u2028\x00\a", "%s"} {
		message := fmt.Sprintf(`users %q is forbidden: User %q cannot impersonate resource "users" in API group "" at the cluster scope`, name, name)
		role, binding := parseManifest(t, Of(Attempt{}, answered(403, message)).Manifest)
		if !reflect.DeepEqual(role.Rules[0].ResourceNames, []string{name}) || binding.Subjects[0].Name != name {
			t.Errorf("%q became %q and %q", name, role.Rules[0].ResourceNames, binding.Subjects[0].Name)
		}
	}
}

func TestNoManifestGrantsAWildcard(t *testing.T) {
	if m := Manifest("eve", Right{Verb: "list", Resource: schema.GroupResource{Resource: "*"}}, Right{Verb: "get", Path: "/*"}); m != "" {
		t.Errorf("got\n%s", m)
	}
}
