package kube

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// customVerbs is how discovery lists the verbs of a CRD's resource. Other servers sort theirs.
var customVerbs = []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}

// Resource is what discovery says of a resource.
type Resource struct {
	Kind       string
	Namespaced bool
	Watchable  bool
	// BuiltIn resources have no CRD. Custom ones have, and have no protobuf form. Some are not known to be either.
	BuiltIn, Custom bool
}

func getJSON[T any](ctx context.Context, c *CollectionClient, path string, query url.Values, accept string) (T, error) {
	return JSON[T](c.short(), NewGet(ctx, path, query, accept))
}

// Lookup returns the resource's entry in discovery. One that isn't there is a 404.
func (c *CollectionClient) Lookup(ctx context.Context) (metav1.APIResource, error) {
	list, err := getJSON[metav1.APIResourceList](ctx, c, c.GroupVersionPath(), nil, string(wire.JSON))
	if err != nil {
		return metav1.APIResource{}, err
	}
	for _, r := range list.APIResources {
		if r.Name == c.Resource {
			return r, nil
		}
	}
	return metav1.APIResource{}, NotServed(c.GroupResource())
}

// NotServed is the 404 for a resource that discovery doesn't list.
func NotServed(resource schema.GroupResource) error {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, "list", resource, "", "", 0, false)
}

// GroupVersions returns the versions in which the resource's group is served.
func (c *CollectionClient) GroupVersions(ctx context.Context) ([]string, error) {
	if c.Group == "" {
		return []string{"v1"}, nil
	}
	group, err := getJSON[metav1.APIGroup](ctx, c, c.Prefix+"/apis/"+c.Group, nil, string(wire.JSON))
	var versions []string
	for _, v := range group.Versions {
		versions = append(versions, v.Version)
	}
	return versions, err
}

// Discover is what a Lookup means for a cache.
func (c *CollectionClient) Discover(ctx context.Context) (Resource, error) {
	r, err := c.Lookup(ctx)
	if err != nil {
		return Resource{}, err
	}
	custom := slices.Equal(r.Verbs, customVerbs) // which on kcp a resource of a built-in group may be
	return Resource{
		Kind:       r.Kind,
		Namespaced: r.Namespaced && !c.IsWildcard(c.Collection), // under a wildcard, kcp finds nothing by namespace
		Watchable:  slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch"),
		BuiltIn:    !custom && (apipath.IsBuiltIn(c.Group) || c.Group == "apiextensions.k8s.io"),
		Custom:     custom,
	}, nil
}

// Guess is what can be taken for granted of a resource without discovery. It has no Kind.
func (c *CollectionClient) Guess() Resource {
	builtIn := apipath.IsBuiltIn(c.Group) || c.Group == "apiextensions.k8s.io"
	return Resource{Namespaced: true, Watchable: true, BuiltIn: builtIn && c.workspace(c.Collection) == "", Custom: !builtIn}
}

// Ready returns an error if the server says that it isn't, or doesn't answer. One that won't tell counts as ready.
func (c *CollectionClient) Ready(ctx context.Context) error {
	return c.short().CheckReady(ctx, c.Prefix, grace.Timer{})
}

// byName reads one object with a list, because the proxy's own credential needs no "get".
func byName(name string) url.Values {
	return url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", name).String()}}
}

// Definition tells one state of a CRD from another. The zero value means that there is no such CRD.
type Definition struct {
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
}

// Definition reads the state of the resource's CRD.
func (c *CollectionClient) Definition(ctx context.Context) (Definition, error) {
	type definitions struct {
		Items []struct {
			Metadata Definition `json:"metadata"`
		} `json:"items"`
	}
	list, err := getJSON[definitions](ctx, c, c.Prefix+"/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
		byName(c.Resource+"."+c.Group), wire.ListAccept(wire.MetadataAccept))
	if err != nil || len(list.Items) == 0 {
		return Definition{}, err
	}
	return list.Items[0].Metadata, nil
}

const aggregatorGroup = "apiregistration.k8s.io"

// MayBeAggregated reports false only when an answer shows that no aggregated API serves the resource.
// Such an API may filter by caller. A refusal shows nothing, since a server that is starting refuses everybody.
func (c *CollectionClient) MayBeAggregated(ctx context.Context, resource Resource) (bool, error) {
	if resource.BuiltIn {
		return false, nil
	}
	type apiServices struct {
		Items []struct {
			Spec struct {
				Service *struct{} `json:"service"`
			} `json:"spec"`
		} `json:"items"`
	}
	path := c.Prefix + "/apis/" + aggregatorGroup + "/v1/apiservices"
	list, err := getJSON[apiServices](ctx, c, path, byName(c.Version+"."+c.Group), string(wire.JSON))
	switch code := Code(err); {
	case err == nil:
		return len(list.Items) > 0 && list.Items[0].Spec.Service != nil, nil
	case code != http.StatusForbidden && code != http.StatusNotFound:
		return true, err
	}

	// Whoever may read discovery can see whether the server aggregates at all.
	groups, rootErr := getJSON[metav1.APIGroupList](ctx, c, c.Prefix+"/apis", nil, string(wire.JSON))
	isAggregator := func(group metav1.APIGroup) bool { return group.Name == aggregatorGroup }
	switch {
	case rootErr == nil && groups.Kind == "APIGroupList" && !slices.ContainsFunc(groups.Groups, isAggregator):
		return false, nil
	case rootErr != nil && !IsRefusal(rootErr):
		return true, rootErr
	}
	definition, definitionErr := c.Definition(ctx)
	switch {
	case definition.UID != "":
		return false, nil
	case definitionErr != nil && !IsRefusal(definitionErr):
		return true, definitionErr
	case Code(err) == http.StatusNotFound && Code(rootErr) == http.StatusNotFound:
		// An aggregator always has a root. That this server has none is believed if it still serves the resource.
		_, err = c.Discover(ctx)
		return err != nil, err
	default:
		return true, nil
	}
}
