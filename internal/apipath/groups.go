package apipath

import "slices"

// BuiltInGroups are the named groups that kube-apiserver's core serves. That of CRDs is not
// among them, since a server may have it alone.
func BuiltInGroups() []string {
	return []string{
		"apiregistration.k8s.io", "apps", "events.k8s.io", "authentication.k8s.io", "authorization.k8s.io",
		"autoscaling", "batch", "certificates.k8s.io", "networking.k8s.io", "policy", "rbac.authorization.k8s.io",
		"storage.k8s.io", "admissionregistration.k8s.io", "scheduling.k8s.io", "coordination.k8s.io", "node.k8s.io",
		"discovery.k8s.io", "resource.k8s.io", "flowcontrol.apiserver.k8s.io", "storagemigration.k8s.io",
		"internal.apiserver.k8s.io", "lifecycle.k8s.io",
	}
}

// IsBuiltIn reports whether a group is the core group, or one of BuiltInGroups.
func IsBuiltIn(group string) bool { return group == "" || slices.Contains(BuiltInGroups(), group) }
