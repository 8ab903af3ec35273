package discovery

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"

	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

const aggregatedOrLegacy = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList," + upstream.JSON

// versionTimeout keeps an aggregated API that hangs from holding up the others.
const versionTimeout = 10 * time.Second

// Resource is one advertised resource, never a subresource.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Verbs      []string
}

// Version is one advertised group version.
type Version struct {
	schema.GroupVersion
	Resources []Resource
	// Err is why the resources are unknown.
	Err error
}

// root is /api or /apis, in any form. The aggregated one has the same fields in v2beta1 as in v2.
type root struct {
	Versions []string
	Groups   []metav1.APIGroup
	Items    []apidiscoveryv2.APIGroupDiscovery
}

// Walk returns all that the cluster advertises, or would if it had /api and /apis.
func (r Reader) Walk(ctx context.Context) ([]Version, error) {
	core, err := upstream.Get[root](ctx, r.Consumer, "/api", aggregatedOrLegacy)
	if upstream.Missing(err) {
		core.Versions, err = r.CoreVersions(ctx)
	}
	if err != nil {
		return nil, err
	}
	named, err := upstream.Get[root](ctx, r.Consumer, "/apis", aggregatedOrLegacy)
	if upstream.Missing(err) {
		named.Groups, err = r.Groups(ctx)
	}
	if err != nil {
		return nil, err
	}
	versions := append(core.versions(), named.versions()...)
	return upstream.Map(ctx, versions, func(ctx context.Context, v Version) (Version, error) {
		if len(v.Resources) == 0 {
			v.Resources, v.Err = resourcesOf(ctx, r.Consumer, v.GroupVersion)
		}
		return v, nil
	})
}

// CoreVersions returns what a missing /api would list.
func (r Reader) CoreVersions(ctx context.Context) ([]string, error) {
	served, err := r.Consumer.Serves(ctx, "/api/v1")
	if !served {
		return []string{}, err
	}
	return []string{"v1"}, nil
}

// versions leaves the resources out where the document has none, or stale ones.
func (d root) versions() []Version {
	var versions []Version
	for _, name := range d.Versions {
		versions = append(versions, Version{GroupVersion: schema.GroupVersion{Version: name}})
	}
	for _, group := range d.Groups {
		for _, v := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: v.Version}
			versions = append(versions, Version{GroupVersion: gv})
		}
	}
	for _, group := range d.Items {
		for _, v := range group.Versions {
			versions = append(versions, aggregatedVersion(group.Name, v))
		}
	}
	return versions
}

func aggregatedVersion(group string, v apidiscoveryv2.APIVersionDiscovery) Version {
	version := Version{GroupVersion: schema.GroupVersion{Group: group, Version: v.Version}}
	if v.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
		return version
	}
	for _, r := range v.Resources {
		// An entry with no kind only holds subresources.
		if r.ResponseKind != nil && r.ResponseKind.Kind != "" {
			version.Resources = append(version.Resources, Resource{
				GroupVersionResource: version.WithResource(r.Resource),
				Kind:                 r.ResponseKind.Kind,
				Namespaced:           r.Scope == apidiscoveryv2.ScopeNamespace,
				Verbs:                r.Verbs,
			})
		}
	}
	return version
}

// resourcesOf reads the legacy document of a group version.
func resourcesOf(ctx context.Context, c upstream.Client, gv schema.GroupVersion) ([]Resource, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	list, err := upstream.Get[metav1.APIResourceList](ctx, c, Path(gv), upstream.JSON)
	var resources []Resource
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") {
			resources = append(resources, Resource{gv.WithResource(r.Name), r.Kind, r.Namespaced, r.Verbs})
		}
	}
	return resources, err
}
