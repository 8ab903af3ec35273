package multicluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	openAPIIndex   = "openapi/v3"
	aggregatedKind = "APIGroupDiscoveryList"
)

// document is a member's discovery document.
type document struct {
	metav1.TypeMeta
	raw []byte
}

func documentTimeout(x *exchange) time.Duration {
	return min(briefTimeout, timeoutFor(x.options.RequestTimeout))
}

// serveDiscovery answers with the union of the members' documents. Where two differ, the first by name decides.
func serveDiscovery(x *exchange) error {
	all := gatherDocuments(x, x.accept)
	if isMixed(all.answered()) {
		all = gatherDocuments(x, string(wire.JSON)) // which every server has in the same form
	}
	if err := all.failure(); err != nil {
		return err
	}
	all = all.without(apierrors.IsNotFound)
	segments := strings.Split(x.document, "/")
	switch {
	case all.answered()[0].value.Kind == aggregatedKind:
		return writeUnion(x, all, uniteAggregated)
	case x.document == openAPIIndex:
		return writeUnion(x, all, uniteOpenAPI)
	case x.document == "api":
		return writeUnion(x, all, uniteCoreVersions)
	case x.document == "apis":
		return writeUnion(x, all, uniteGroups)
	case segments[0] == "apis" && len(segments) == 2:
		return writeUnion(x, all, uniteGroup)
	default:
		return writeUnion(x, all, uniteResources)
	}
}

func gatherDocuments(x *exchange, accept string) replies[document] {
	c := x.call()
	c.accept = accept
	return gather(x.fan, documentTimeout(x), func(ctx context.Context, m Member) (document, http.Header, error) {
		raw, header, err := x.read(ctx, m, c)
		d := document{raw: raw}
		if err == nil && json.Unmarshal(raw, &d.TypeMeta) != nil {
			err = fmt.Errorf("%w: not a discovery document", wire.ErrMalformed)
		}
		return d, header, err
	})
}

// isMixed reports whether some members have a form of aggregated discovery that others lack.
func isMixed(documents replies[document]) bool {
	aggregated := slices.ContainsFunc(documents, func(r reply[document]) bool { return r.value.Kind == aggregatedKind })
	return aggregated && slices.ContainsFunc(documents, func(r reply[document]) bool {
		return r.value.TypeMeta != documents[0].value.TypeMeta
	})
}

func writeUnion[T any](x *exchange, all replies[document], unite func(union *T, other T)) error {
	var union T
	for i, r := range all {
		var other T
		switch {
		case r.err != nil:
		case json.Unmarshal(r.value.raw, &other) != nil:
			all[i].err = fmt.Errorf("%w: not a discovery document", wire.ErrMalformed)
		default:
			unite(&union, other)
		}
	}
	if err := all.failure(); err != nil {
		return err
	}
	x.warn(all.warnings())
	// A client tells aggregated discovery by its content type.
	writeJSON(x.w, http.StatusOK, all.answered()[0].header.Get("Content-Type"), union)
	return nil
}

// unite adds to a list the elements with a new key, and merges each other one into the first of its key.
// A new element is merged into itself too, so merge can tidy it.
func unite[E any](union, others []E, key func(E) string, merge func(*E, E)) []E {
	at := make(map[string]int, len(union))
	for i, element := range union {
		at[key(element)] = i
	}
	if union == nil {
		union = []E{}
	}
	for _, other := range others {
		i, known := at[key(other)]
		if !known {
			i, at[key(other)], union = len(union), len(union), append(union, other)
		}
		merge(&union[i], other)
	}
	return union
}

func uniteWords(union, others []string) []string {
	return unite(union, others, func(word string) string { return word }, func(*string, string) {})
}

// servedVerbs returns those of two members' verbs that the fleet serves.
func servedVerbs(resource, subresource string, verbs, more []string) []string {
	isReview := resource == accessReviews || resource == rulesReviews
	return slices.DeleteFunc(uniteWords(slices.Clone(verbs), more), func(verb string) bool {
		readable := subresource == "" || slices.Contains(readableSubresources, subresource)
		return !isReview && (!readable || !slices.Contains(readVerbs, verb))
	})
}

func uniteCoreVersions(union *metav1.APIVersions, other metav1.APIVersions) {
	union.TypeMeta, union.Versions = other.TypeMeta, uniteWords(union.Versions, other.Versions)
	union.ServerAddressByClientCIDRs = []metav1.ServerAddressByClientCIDR{}
}

func uniteGroups(union *metav1.APIGroupList, other metav1.APIGroupList) {
	name := func(g metav1.APIGroup) string { return g.Name }
	union.TypeMeta, union.Groups = other.TypeMeta, unite(union.Groups, other.Groups, name, uniteGroup)
}

func uniteGroup(union *metav1.APIGroup, other metav1.APIGroup) {
	if union.Name == "" {
		*union = other
	}
	name := func(v metav1.GroupVersionForDiscovery) string { return v.Version }
	keep := func(*metav1.GroupVersionForDiscovery, metav1.GroupVersionForDiscovery) {}
	union.Versions = unite(union.Versions, other.Versions, name, keep)
}

func uniteResources(union *metav1.APIResourceList, other metav1.APIResourceList) {
	name := func(r metav1.APIResource) string { return r.Name }
	merge := func(r *metav1.APIResource, other metav1.APIResource) {
		resource, subresource, _ := strings.Cut(r.Name, "/")
		r.Verbs = servedVerbs(resource, subresource, r.Verbs, other.Verbs)
	}
	union.TypeMeta, union.GroupVersion = other.TypeMeta, other.GroupVersion
	union.APIResources = unite(union.APIResources, other.APIResources, name, merge)
}

// uniteAggregated also serves for v2beta1, which has the same form.
func uniteAggregated(union *apidiscoveryv2.APIGroupDiscoveryList, other apidiscoveryv2.APIGroupDiscoveryList) {
	name := func(g apidiscoveryv2.APIGroupDiscovery) string { return g.Name }
	merge := func(g *apidiscoveryv2.APIGroupDiscovery, other apidiscoveryv2.APIGroupDiscovery) {
		version := func(v apidiscoveryv2.APIVersionDiscovery) string { return v.Version }
		g.Versions = unite(g.Versions, other.Versions, version, uniteVersion)
	}
	union.TypeMeta, union.Items = other.TypeMeta, unite(union.Items, other.Items, name, merge)
}

func uniteVersion(union *apidiscoveryv2.APIVersionDiscovery, other apidiscoveryv2.APIVersionDiscovery) {
	// Clients drop a stale version, so one member's broken aggregated API would hide that of the others.
	if other.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
		union.Freshness = other.Freshness
	}
	name := func(r apidiscoveryv2.APIResourceDiscovery) string { return r.Resource }
	union.Resources = unite(union.Resources, other.Resources, name, uniteResource)
}

func uniteResource(union *apidiscoveryv2.APIResourceDiscovery, other apidiscoveryv2.APIResourceDiscovery) {
	name := func(s apidiscoveryv2.APISubresourceDiscovery) string { return s.Subresource }
	merge := func(s *apidiscoveryv2.APISubresourceDiscovery, other apidiscoveryv2.APISubresourceDiscovery) {
		s.Verbs = servedVerbs(union.Resource, s.Subresource, s.Verbs, other.Verbs)
	}
	union.Verbs = servedVerbs(union.Resource, "", union.Verbs, other.Verbs)
	union.Subresources = unite(union.Subresources, other.Subresources, name, merge)
}

// openAPIPaths is the index of OpenAPI v3.
type openAPIPaths struct {
	Paths map[string]json.RawMessage `json:"paths"`
}

func uniteOpenAPI(union *openAPIPaths, other openAPIPaths) {
	paths := map[string]json.RawMessage{}
	maps.Copy(paths, other.Paths)
	maps.Copy(paths, union.Paths)
	union.Paths = paths
}
