package diagnosis

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Manifest returns YAML that gives the user these rights and no others: a ClusterRole for the
// cluster-wide ones and a Role for each namespace, with their bindings. Names are derived from
// the content, so one manifest never overwrites another. It is empty if nothing can be granted.
func Manifest(user string, rights ...Right) string {
	var namespaces []string
	rules := map[string][]rbacv1.PolicyRule{}
	for _, right := range rights {
		rule, known := right.rule(), rules[right.Namespace]
		isSame := func(other rbacv1.PolicyRule) bool { return reflect.DeepEqual(rule, other) }
		if right.isWildcard() || slices.ContainsFunc(known, isSame) {
			continue
		}
		if len(known) == 0 {
			namespaces = append(namespaces, right.Namespace)
		}
		rules[right.Namespace] = append(known, rule)
	}
	var documents []string
	for _, namespace := range namespaces {
		for _, object := range roleAndBinding(user, namespace, rules[namespace]) {
			document, err := toYAML(object)
			if err != nil {
				return "" // a part of a manifest would mislead, and the cure is also given in words
			}
			documents = append(documents, document)
		}
	}
	return strings.Join(documents, "---\n")
}

func (r Right) rule() rbacv1.PolicyRule {
	if r.Path != "" {
		return rbacv1.PolicyRule{Verbs: r.verbs(), NonResourceURLs: []string{r.Path}}
	}
	rule := rbacv1.PolicyRule{
		Verbs:     r.verbs(),
		APIGroups: []string{r.Resource.Group},
		Resources: []string{r.Resource.Resource},
	}
	if r.Name != "" {
		rule.ResourceNames = []string{r.Name}
	}
	return rule
}

// roleAndBinding uses the namespaced types for both scopes: the cluster-wide ones have the same fields.
func roleAndBinding(user, namespace string, rules []rbacv1.PolicyRule) []runtime.Object {
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", user, rules))
	meta := metav1.ObjectMeta{Name: fmt.Sprintf("watchproxy-%x", sum[:8]), Namespace: namespace}
	version := rbacv1.SchemeGroupVersion.String()
	return []runtime.Object{
		&rbacv1.Role{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"},
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects:   []rbacv1.Subject{subject(user)},
		},
	}
}

var serviceAccount = regexp.MustCompile(`^system:serviceaccount:([a-z0-9-]+):([a-z0-9.-]+)$`)

func subject(user string) rbacv1.Subject {
	if m := serviceAccount.FindStringSubmatch(user); m != nil {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: m[1], Name: m[2]}
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}
}

// toYAML goes through YAML nodes, since sigs.k8s.io/yaml can't be told a style.
func toYAML(object runtime.Object) (string, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return "", err
	}
	var root yaml.Node
	if err := root.Encode(fields); err != nil {
		return "", err
	}
	compact(&root)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&root); err != nil {
		return "", err
	}
	err = encoder.Close()
	return text.String(), err
}

// compact puts each value on one line, as in `verbs: ["list", "watch"]`. An administrator is to read a
// manifest of perhaps hundreds of rules, and no name in it may pass for a line of its own.
func compact(node *yaml.Node) {
	for _, child := range node.Content {
		compact(child)
		if node.Kind == yaml.SequenceNode && child.Kind == yaml.ScalarNode {
			node.Style, child.Style = yaml.FlowStyle, yaml.DoubleQuotedStyle
		}
	}
	if node.Kind == yaml.ScalarNode && node.Style != 0 {
		node.Style = yaml.DoubleQuotedStyle
	}
}
