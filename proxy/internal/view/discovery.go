package view

import (
	"context"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	maxResources = 4096
	// discoveryMemory is how late a CRD that was made again with another scope may be noticed.
	discoveryMemory = time.Minute
	// maxDiscoveryBytes is far above the document of any one group.
	maxDiscoveryBytes = 16 << 20
)

// Discovery knows which resources a view can narrow by namespace. A review can't tell: a RoleBinding
// to cluster-admin allows "nodes in this namespace". It is safe for concurrent use.
type Discovery struct {
	known *lru.Cache[digest, Resource]
}

// Resource is what discovery says of a resource.
type Resource struct {
	// Version is one in which it is served.
	Version string
	// HasNamespaces is set if its objects are in namespaces, or are the Namespaces.
	HasNamespaces bool

	asked time.Time
}

// NewDiscovery returns one that knows no resource.
func NewDiscovery() *Discovery {
	known, _ := lru.New[digest, Resource](maxResources) // fails only for a size below 1
	return &Discovery{known}
}

// Describe looks a resource up, whose version may be "" or "*", as in a review. One that is not served is a 404.
func (d *Discovery) Describe(ctx context.Context, as http.RoundTripper, c apipath.Collection) (Resource, error) {
	key := digestOf(c.Prefix, c.Group, c.Version, c.Resource)
	if known, ok := d.known.Get(key); ok && time.Since(known.asked) < discoveryMemory {
		return known, nil
	}
	client := kubeclient.Client{Transport: as, MaxBytes: maxDiscoveryBytes}
	versions, err := versionsOf(ctx, client, c)
	if err != nil {
		return Resource{}, err
	}
	for _, c.Version = range versions {
		list, err := getJSON[metav1.APIResourceList](ctx, client, c.GroupVersionPath())
		if err != nil {
			return Resource{}, err
		}
		for _, listed := range list.APIResources {
			if listed.Name == c.Resource {
				hasNamespaces := listed.Namespaced || c.GroupResource() == namespacesResource
				found := Resource{strings.Clone(c.Version), hasNamespaces, time.Now()}
				d.known.Add(key, found)
				return found, nil
			}
		}
	}
	return Resource{}, apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
}

func versionsOf(ctx context.Context, client kubeclient.Client, c apipath.Collection) ([]string, error) {
	switch {
	case c.Version != "" && c.Version != "*":
		return []string{c.Version}, nil
	case c.Group == "":
		return []string{"v1"}, nil
	}
	group, err := getJSON[metav1.APIGroup](ctx, client, c.Prefix+"/apis/"+c.Group)
	var versions []string
	for _, v := range group.Versions {
		versions = append(versions, v.Version)
	}
	return versions, err
}

func getJSON[T any](ctx context.Context, client kubeclient.Client, path string) (T, error) {
	return kubeclient.JSON[T](client, kubeclient.NewGet(ctx, path, nil, string(wire.JSON)))
}
