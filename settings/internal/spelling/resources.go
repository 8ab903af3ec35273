package spelling

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const withGroup = "A custom resource of that name needs its group, as in %s.example.com"

// ErrVersion is for a name in kubectl's form RESOURCE.VERSION.GROUP.
var ErrVersion = errors.New("leave the version out, as in deployments.apps")

var startsWithVersion = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`)

// CheckResource refuses a RESOURCE[.GROUP] glob that can be seen to be wrong without a cluster.
// It accepts any resource in a custom group: only a cluster can judge that.
func CheckResource(glob string) error {
	resource, group, hasGroup := strings.Cut(strings.ToLower(glob), ".")
	_, isBuiltInGroup := builtIn[group]
	_, isBuiltInAfterVersion := builtIn[startsWithVersion.ReplaceAllString(group, "")]
	switch {
	case HasVersion(glob) && isBuiltInAfterVersion: // a custom group may itself begin with "v1."
		return ErrVersion
	case !hasGroup || group == "*":
		return checkInAnyGroup(resource)
	case isBuiltInGroup:
		return checkInBuiltInGroup(resource, group)
	case IsPattern(group):
		return nil
	}
	return checkCustomGroup(resource, group)
}

// HasVersion reports whether a glob seems to have a version before its group.
func HasVersion(glob string) bool {
	_, group, _ := strings.Cut(strings.ToLower(glob), ".")
	return startsWithVersion.MatchString(group)
}

// IsPattern reports whether a glob may match more than one name.
func IsPattern(glob string) bool { return strings.ContainsAny(glob, "*?[") }

func checkInAnyGroup(resource string) error {
	meant := Resource(resource, BuiltIn())
	switch {
	case IsPattern(resource), meant.Resource == resource:
		return nil
	case !meant.Empty():
		return fmt.Errorf("want the plural that the API's paths have; did you mean %q? "+withGroup,
			meant.Resource, resource)
	case !strings.HasSuffix(resource, "s"):
		return fmt.Errorf("want the plural that the API's paths have, such as %q. "+withGroup, plural(resource), resource)
	}
	return nil
}

// checkInBuiltInGroup accepts a name that resembles none, since a later release may add it.
func checkInBuiltInGroup(resource, group string) error {
	if IsPattern(resource) || slices.Contains(builtIn[group], resource) {
		return nil
	}
	inGroup := slices.DeleteFunc(BuiltIn(), func(gr schema.GroupResource) bool { return gr.Group != group })
	for _, known := range [][]schema.GroupResource{inGroup, BuiltIn()} {
		if meant := Resource(resource, known); !meant.Empty() {
			return didYouMean(meant.Resource, meant.Group)
		}
	}
	return nil
}

func checkCustomGroup(resource, group string) error {
	groups := slices.DeleteFunc(slices.Sorted(maps.Keys(builtIn)), func(name string) bool { return name == "" })
	for _, name := range groups {
		if group+".k8s.io" == name || strings.HasPrefix(name, group+".") && !strings.Contains(group, ".") {
			return didYouMean(resource, name)
		}
		// node.k0s.io may be somebody's group, so the resource must be Kubernetes' too.
		isNear := nearest(group, []string{name}) != ""
		if isNear && (!strings.Contains(group, ".") || slices.Contains(builtIn[name], resource)) {
			return didYouMean(resource, name)
		}
	}
	if group == "core" {
		return didYouMean(resource, "")
	}
	return nil
}

func didYouMean(resource, group string) error {
	return fmt.Errorf("did you mean %q?", resource+"."+group)
}

// Resource returns the known resource that a name stands for: itself, a singular, a short name or a misspelling.
// It is empty if there is none.
func Resource(name string, known []schema.GroupResource) schema.GroupResource {
	names := make([]string, len(known))
	for i, gr := range known {
		names[i] = gr.Resource
	}
	short, shortPlural := shortNames[name], shortNames[strings.TrimSuffix(name, "s")]
	for _, candidate := range []string{name, plural(name), short, shortPlural, nearest(name, names)} {
		if i := slices.Index(names, candidate); i >= 0 {
			return known[i]
		}
	}
	return schema.GroupResource{}
}

func plural(singular string) string {
	guess, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: singular})
	return guess.Resource
}
