package settings

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/settings/internal/spelling"
)

// Resources is a list of RESOURCE[.GROUP] globs. Without a group, a glob matches in every group;
// a trailing dot, as in "events.", means the core group.
type Resources []string

// globPattern has the characters of names and of path.Match. A glob with any other could match nothing.
var globPattern = regexp.MustCompile(`^[a-zA-Z0-9.*?\[\]^\\_-]+$`)

// Validate names the first glob that is malformed, or is a misspelt, singular or short name.
// A custom resource whose name resembles a built-in one needs its group.
func (rs Resources) Validate() error {
	for _, glob := range rs {
		resource, group, _ := strings.Cut(glob, ".")
		_, resourceErr := path.Match(resource, "")
		_, groupErr := path.Match(group, "")
		if resource == "" || resourceErr != nil || groupErr != nil || !globPattern.MatchString(glob) {
			return fmt.Errorf("%q is not a RESOURCE[.GROUP] glob, "+
				"such as secrets, deployments.apps or *.example.com", glob)
		}
		if err := spelling.CheckResource(glob); err != nil {
			return fmt.Errorf("%q: %w", glob, err)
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

// Custom returns the globs that match no built-in resource. Only a cluster can tell whether they are right.
func (rs Resources) Custom() Resources {
	return slices.DeleteFunc(slices.Clone(rs), func(glob string) bool {
		return slices.ContainsFunc(spelling.BuiltIn(), Resources{glob}.Match)
	})
}

// ValidateAmong names the first glob that matches none of a cluster's resources, and the one that it resembles.
func (rs Resources) ValidateAmong(offered []schema.GroupResource) error {
	for _, glob := range rs {
		if slices.ContainsFunc(offered, Resources{glob}.Match) {
			continue
		}
		resource, _, _ := strings.Cut(strings.ToLower(glob), ".")
		if meant := spelling.Resource(resource, offered); !meant.Empty() {
			return fmt.Errorf("%q matches no resource of the cluster; did you mean %q?", glob, meant)
		}
		return fmt.Errorf("%q matches no resource of the cluster", glob)
	}
	return nil
}

func matches(glob, name string) bool {
	ok, _ := path.Match(glob, name)
	return ok
}
