package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/settings"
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
	empty, err := f.emptiedVersions(ctx, body)
	if err != nil {
		return nil, err
	}
	f.Unlistable = slices.Concat(f.Unlistable, empty)

	var result verdict
	switch {
	case gv.Version != "":
		result, err = f.resources(doc, gv, "name")
	case gv.Group != "":
		result, err = f.legacyGroup(doc)
	case doc["items"] != nil:
		result, err = editList(doc, "items", f.aggregatedGroup)
	default:
		result, err = editList(doc, "groups", f.legacyGroup)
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

func (f Filter) legacyGroup(group object) (verdict, error) {
	name := member[string](group, "name")
	result, err := editList(group, "versions", func(version object) (verdict, error) {
		gv := schema.GroupVersion{Group: name, Version: member[string](version, "version")}
		if f.hidesVersion(gv) {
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

// emptiedVersions finds the versions in a legacy list of groups, or in one group, that have no resource left.
// client-go would report those as broken.
func (f Filter) emptiedVersions(ctx context.Context, body []byte) ([]schema.GroupVersionResource, error) {
	var doc struct {
		metav1.APIGroup
		Groups []metav1.APIGroup
	}
	_ = json.Unmarshal(body, &doc) // the other forms have no groups
	versions := root{Groups: append(doc.Groups, doc.APIGroup)}.versions()
	return upstream.Map(ctx, versions, func(ctx context.Context, v Version) (none schema.GroupVersionResource, _ error) {
		if v.Group != "" && !f.hidesVersion(v.GroupVersion) && f.hidesEveryResource(ctx, v.GroupVersion) {
			return v.WithResource(""), nil
		}
		return none, nil
	})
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
