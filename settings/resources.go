package settings

import (
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resources is a list of RESOURCE[.GROUP] globs. Without a group, a glob matches in every group;
// a trailing dot, as in "events.", means the core group.
type Resources []string

// Validate names the first glob that is malformed.
func (rs Resources) Validate() error {
	for _, glob := range rs {
		resource, group, _ := strings.Cut(glob, ".")
		_, resourceErr := path.Match(resource, "")
		_, groupErr := path.Match(group, "")
		if resource == "" || resourceErr != nil || groupErr != nil || strings.ContainsAny(glob, "/ ") {
			return fmt.Errorf("%q is not a RESOURCE[.GROUP] glob, "+
				"such as secrets, deployments.apps or *.example.com", glob)
		}
	}
	return nil
}

// Match reports whether any glob matches the resource.
func (rs Resources) Match(gr schema.GroupResource) bool {
	for _, glob := range rs {
		resource, group, hasGroup := strings.Cut(strings.ToLower(glob), ".")
		if matches(resource, gr.Resource) && (!hasGroup || matches(group, gr.Group)) {
			return true
		}
	}
	return false
}

func matches(glob, name string) bool {
	ok, _ := path.Match(glob, name)
	return ok
}
