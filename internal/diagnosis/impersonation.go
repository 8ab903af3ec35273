package diagnosis

import (
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// AllowImpersonation gives the fault a manifest for all of an impersonation that a 403 with this message refused.
// The cluster names only the first right that is missing.
func AllowImpersonation(fault *Fault, message string, as rest.ImpersonationConfig) {
	if user, _, ok := Refusal(message); ok && as.UserName != "" {
		fault.Manifest = Manifest(user, impersonationRights(as)...)
		fault.Cure = "Apply the manifest, which allows this impersonation and no other."
	}
}

func impersonationRights(as rest.ImpersonationConfig) []Right {
	var rights []Right
	add := func(group, resource string, names ...string) {
		gr := schema.GroupResource{Group: group, Resource: resource}
		for _, name := range names {
			rights = append(rights, Right{Verb: "impersonate", Resource: gr, Name: name})
		}
	}
	account, isAccount := strings.CutPrefix(as.UserName, "system:serviceaccount:")
	if namespace, name, ok := strings.Cut(account, ":"); isAccount && ok {
		add("", "serviceaccounts", name)
		rights[0].Namespace = namespace
	} else {
		add("", "users", as.UserName)
	}
	add("", "groups", as.Groups...)
	if as.UID != "" {
		add(authenticationv1.GroupName, "uids", as.UID)
	}
	for _, key := range slices.Sorted(maps.Keys(as.Extra)) {
		// The server lowers a header's key.
		add(authenticationv1.GroupName, "userextras/"+strings.ToLower(key), as.Extra[key]...)
	}
	return rights
}
