// Package discovery reads, builds and filters a cluster's discovery documents.
package discovery

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// ErrNoGroups means that nothing tells which API groups the cluster has.
var ErrNoGroups = errors.New(
	"the cluster has no /apis and no CRDs that can be listed; name its groups with --api-group",
)

// Path is where a group version is described.
func Path(gv schema.GroupVersion) string {
	return apipath.Collection{GroupVersionResource: gv.WithResource("")}.GroupVersionPath()
}

// ParsePath reads the path of a discovery document. /api and /apis name no group and no version.
func ParsePath(path string) (gv schema.GroupVersion, ok bool) {
	parts := append(strings.Split(path, "/"), "", "")
	switch depth := strings.Count(path, "/"); {
	case parts[0] != "" || strings.Contains(path+"/", "//"):
	case parts[1] == "api" && depth <= 2:
		return schema.GroupVersion{Version: parts[2]}, true
	case parts[1] == "apis" && depth <= 3:
		return schema.GroupVersion{Group: parts[2], Version: parts[3]}, true
	}
	return gv, false
}

// Reader finds out what a cluster serves to one consumer.
type Reader struct {
	Consumer upstream.Client
	// Own has the proxy's credential, or no Transport. It only suggests what to ask for as the consumer.
	Own upstream.Client
	// Configured are group versions that the user says exist.
	Configured []schema.GroupVersion
}

// Groups builds what a missing /apis would list. It fails rather than return a part.
func (r Reader) Groups(ctx context.Context) ([]metav1.APIGroup, error) {
	var names []string
	hasCore, err := r.Consumer.Serves(ctx, "/api/v1")
	if err != nil {
		return nil, err
	}
	if hasCore {
		names = apipath.BuiltInGroups() // which no CRD names
	}
	groups, err := upstream.Map(ctx, names, func(ctx context.Context, name string) (metav1.APIGroup, error) {
		group, err := r.group(ctx, name)
		if upstream.Missing(err) {
			return group, nil
		}
		return group, err
	})
	if err != nil {
		return nil, err
	}
	crdAPI, err := r.group(ctx, CRDResource.Group)
	if err != nil && !upstream.Missing(err) {
		return nil, err
	}
	// A consumer that is refused the CRD API may still use the CRDs' groups.
	if code := kube.Code(err); code != http.StatusNotFound {
		custom, err := r.customGroups(ctx, names)
		switch {
		case errors.Is(err, ErrNoGroups) && len(r.Configured) > 0:
		case code == http.StatusForbidden && kube.Code(err) == http.StatusNotFound: // there is no CRD API
		case err != nil:
			return nil, err
		}
		groups = slices.Concat(groups, []metav1.APIGroup{crdAPI}, custom)
	}
	for _, gv := range r.Configured {
		groups = withVersion(groups, gv)
	}
	groups = slices.DeleteFunc(groups, func(g metav1.APIGroup) bool { return len(g.Versions) == 0 })
	if len(groups) == 0 {
		return nil, ErrNoGroups
	}
	return groups, nil
}

func (r Reader) group(ctx context.Context, name string) (metav1.APIGroup, error) {
	group, err := upstream.Get[metav1.APIGroup](ctx, r.Consumer, "/apis/"+name, upstream.JSON)
	group.TypeMeta, group.Name = metav1.TypeMeta{}, name
	return group, err
}

// customGroups takes the names of groups from the CRDs, and keeps those that the consumer isn't refused.
// It skips only the groups that were tried: on a bare server a CRD may have a built-in group.
func (r Reader) customGroups(ctx context.Context, tried []string) ([]metav1.APIGroup, error) {
	lister := r.Consumer
	crds, err := ListCRDs(ctx, lister, upstream.Metadata)
	if kube.Code(err) == http.StatusForbidden && r.Own.Transport != nil {
		lister = r.Own
		crds, err = ListCRDs(ctx, lister, upstream.Metadata)
		if kube.Code(err) == http.StatusUnauthorized {
			// The consumer must not take this 401 for its own.
			return nil, errors.New("the proxy's own credential is refused: " + err.Error())
		}
	}
	if kube.Code(err) == http.StatusForbidden {
		return nil, ErrNoGroups
	}
	if err != nil {
		return nil, err
	}

	var names []string
	for _, crd := range crds {
		if name := crd.GroupResource().Group; name != "" && !slices.Contains(tried, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	groups, err := upstream.Map(ctx, names, func(ctx context.Context, name string) (metav1.APIGroup, error) {
		group, err := r.group(ctx, name)
		switch kube.Code(err) {
		case http.StatusForbidden:
			return metav1.APIGroup{}, nil
		case http.StatusNotFound:
			return group, nil
		}
		return group, err
	})
	if err != nil {
		return nil, err
	}
	return withUnpublished(ctx, lister, groups)
}

// withUnpublished gives a group that answered 404 the versions of its established CRDs:
// a server that is starting publishes its groups a moment after it lists them.
func withUnpublished(ctx context.Context, lister upstream.Client, groups []metav1.APIGroup) ([]metav1.APIGroup, error) {
	var unpublished []string
	for _, group := range groups {
		if group.Name != "" && len(group.Versions) == 0 {
			unpublished = append(unpublished, group.Name)
		}
	}
	if len(unpublished) == 0 {
		return groups, nil
	}
	crds, err := ListCRDs(ctx, lister, upstream.JSON)
	for _, crd := range crds {
		name := crd.GroupResource().Group
		for _, v := range crd.Spec.Versions {
			if v.Served && crd.Established() && slices.Contains(unpublished, name) {
				groups = withVersion(groups, schema.GroupVersion{Group: name, Version: v.Name})
			}
		}
	}
	return groups, err
}

// withVersion adds a version that isn't there yet, in the API server's order of preference.
func withVersion(groups []metav1.APIGroup, gv schema.GroupVersion) []metav1.APIGroup {
	at := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == gv.Group })
	if at < 0 {
		at, groups = len(groups), append(groups, metav1.APIGroup{Name: gv.Group})
	}
	group, entry := &groups[at], metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version}
	if !slices.Contains(group.Versions, entry) {
		group.Versions = append(group.Versions, entry)
		slices.SortFunc(group.Versions, func(a, b metav1.GroupVersionForDiscovery) int {
			return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
		})
		group.PreferredVersion = group.Versions[0]
	}
	return groups
}
