package upstream

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"k8s.io/apimachinery/pkg/fields"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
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

func getJSON[T any](ctx context.Context, c *Client, path string, query url.Values, accept string) (T, error) {
	return kubeclient.JSON[T](c.short(), kubeclient.NewGet(ctx, path, query, accept))
}

// Discover looks the resource up in discovery. One that isn't there is a 404.
func (c *Client) Discover(ctx context.Context) (Resource, error) {
	list, err := getJSON[metav1.APIResourceList](ctx, c, c.GroupVersionPath(), nil, string(wire.JSON))
	if err != nil {
		return Resource{}, err
	}
	for _, r := range list.APIResources {
		if r.Name == c.Resource {
			custom := slices.Equal(r.Verbs, customVerbs) // which on kcp a resource of a built-in group may be
			return Resource{
				Kind:       r.Kind,
				Namespaced: r.Namespaced && !c.IsWildcard(c.Collection), // under a wildcard, kcp finds nothing by namespace
				Watchable:  slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch"),
				BuiltIn:    !custom && (apipath.IsBuiltIn(c.Group) || c.Group == "apiextensions.k8s.io"),
				Custom:     custom,
			}, nil
		}
	}
	return Resource{}, apierrors.NewGenericServerResponse(http.StatusNotFound, "list", c.GroupResource(), "", "", 0, false)
}

// Ready returns an error if the server says that it isn't, or doesn't answer. One that won't tell counts as ready.
func (c *Client) Ready(ctx context.Context) error {
	return grace.Timer{}.CheckReady(ctx, c.short(), c.Prefix)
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
func (c *Client) Definition(ctx context.Context) (Definition, error) {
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
