package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/settings"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// Filter edits the discovery documents of one consumer.
type Filter struct {
	Consumer upstream.Client
	Hide     settings.Resources
	// Poll names resources that gain the verb "watch".
	Poll settings.Resources
	// Unlistable are hidden as well. One without a resource stands for its whole group version.
	Unlistable []schema.GroupVersionResource
}

// Apply edits a JSON discovery document of any form. It returns nil if nothing changes.
// gv is what the document's path names.
func (f Filter) Apply(ctx context.Context, gv schema.GroupVersion, body []byte) ([]byte, error) {
	var doc object
	if err := json.Unmarshal(body, &doc); err != nil {
		return nil, fmt.Errorf("discovery is not a JSON object: %w", err)
	}
	var result verdict
	var err error
	switch {
	case gv.Version != "":
		result, err = f.resources(doc, gv, "name")
	case gv.Group != "":
		result, err = f.legacyGroup(ctx, doc)
	case doc["items"] != nil:
		result, err = editList(doc, "items", f.aggregatedGroup)
	default:
		result, err = editList(doc, "groups", func(group object) (verdict, error) { return f.legacyGroup(ctx, group) })
	}
	if err != nil || result == kept {
		return nil, err
	}
	return json.Marshal(doc)
}

func (f Filter) aggregatedGroup(group object) (verdict, error) {
	name := member[string](member[object](group, "metadata"), "name")
	return editList(group, "versions", func(version object) (verdict, error) {
		gv := schema.GroupVersion{Group: name, Version: member[string](version, "version")}
		if f.hidesVersion(gv) {
			return dropped, nil
		}
		return f.resources(version, gv, "resource")
	})
}

// legacyGroup drops the versions that have no resource left, which client-go would report as broken.
func (f Filter) legacyGroup(ctx context.Context, group object) (verdict, error) {
	name := member[string](group, "name")
	result, err := editList(group, "versions", func(version object) (verdict, error) {
		gv := schema.GroupVersion{Group: name, Version: member[string](version, "version")}
		if f.hidesVersion(gv) || f.hidesEveryResource(ctx, gv) {
			return dropped, nil
		}
		return kept, nil
	})
	if result == kept {
		return kept, err
	}
	versions, preferred := member[[]object](group, "versions"), member[string](member[object](group, "preferredVersion"), "version")
	if len(versions) == 0 {
		delete(group, "preferredVersion")
	} else if !slices.ContainsFunc(versions, func(v object) bool { return member[string](v, "version") == preferred }) {
		setMember(group, "preferredVersion", versions[0])
	}
	return result, nil
}

func (f Filter) resources(list object, gv schema.GroupVersion, nameMember string) (verdict, error) {
	return editList(list, "resources", func(resource object) (verdict, error) {
		name, _, isSubresource := strings.Cut(member[string](resource, nameMember), "/")
		gvr := gv.WithResource(name)
		if f.hides(gvr) {
			return dropped, nil
		}
		verbs := member[[]string](resource, "verbs")
		if isSubresource || !f.Poll.Match(gvr.GroupResource()) || !slices.Contains(verbs, "list") || slices.Contains(verbs, "watch") {
			return kept, nil
		}
		setMember(resource, "verbs", append(verbs, "watch"))
		return edited, nil
	})
}

func (f Filter) hides(gvr schema.GroupVersionResource) bool {
	return f.Hide.Match(gvr.GroupResource()) || slices.Contains(f.Unlistable, gvr)
}

// hidesVersion needs no list of resources, so it also covers a version that is down.
func (f Filter) hidesVersion(gv schema.GroupVersion) bool {
	return slices.Contains(f.resourceGlobs(gv.Group), "*") || slices.Contains(f.Unlistable, gv.WithResource(""))
}

// hidesEveryResource is false whenever the resources can't be read.
func (f Filter) hidesEveryResource(ctx context.Context, gv schema.GroupVersion) bool {
	inVersion := func(gvr schema.GroupVersionResource) bool { return gvr.GroupVersion() == gv }
	if len(f.resourceGlobs(gv.Group)) == 0 && !slices.ContainsFunc(f.Unlistable, inVersion) {
		return false
	}
	resources, err := resourcesOf(ctx, f.Consumer, gv)
	return err == nil && len(resources) > 0 && !slices.ContainsFunc(resources, func(r Resource) bool { return !f.hides(r.GroupVersionResource) })
}

// resourceGlobs returns the RESOURCE part of the globs that apply in a group.
func (f Filter) resourceGlobs(group string) []string {
	var globs []string
	for _, glob := range f.Hide {
		resource, _, _ := strings.Cut(glob, ".")
		anyResource := settings.Resources{"*" + strings.TrimPrefix(glob, resource)}
		if anyResource.Match(schema.GroupResource{Group: group}) {
			globs = append(globs, resource)
		}
	}
	return globs
}
