package view

import (
	"context"
	"net/http"
	"strings"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	maxResources = 4096
	// discoveryMemory is how late a CRD that was made again with another scope may be noticed.
	discoveryMemory = time.Minute
)

// Discovery knows which resources a view can narrow by namespace. A review can't tell: a RoleBinding
// to cluster-admin allows "nodes in this namespace". It is safe for concurrent use.
type Discovery struct {
	// known has a Resource for each digest.
	known *utilcache.LRUExpireCache
}

// Resource is what discovery says of a resource.
type Resource struct {
	// Version is one in which it is served.
	Version string
	// HasNamespaces is set if its objects are in namespaces, or are the Namespaces.
	HasNamespaces bool
}

// NewDiscovery returns one that knows no resource.
func NewDiscovery() *Discovery { return &Discovery{utilcache.NewLRUExpireCache(maxResources)} }

// Describe looks a resource up, whose version may be "" or "*", as in a review. One that is not served is a 404.
func (d *Discovery) Describe(ctx context.Context, as http.RoundTripper, c apipath.Collection) (Resource, error) {
	key := digestOf(c.Prefix, c.Group, c.Version, c.Resource)
	if known, ok := d.known.Get(key); ok {
		return known.(Resource), nil
	}
	client, versions := kube.Server{}.Client(as, c, ""), []string{c.Version}
	var err error
	if c.Version == "" || c.Version == "*" {
		if versions, err = client.GroupVersions(ctx); err != nil {
			return Resource{}, err
		}
	}
	for _, client.Version = range versions {
		listed, err := client.Lookup(ctx)
		if kube.Code(err) == http.StatusNotFound {
			continue
		}
		if err != nil {
			return Resource{}, err
		}
		found := Resource{strings.Clone(client.Version), listed.Namespaced || c.GroupResource() == namespacesResource}
		d.known.Add(key, found, discoveryMemory)
		return found, nil
	}
	return Resource{}, kube.NotServed(c.GroupResource())
}
