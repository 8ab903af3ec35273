// Package apipath reads and writes the paths of the Kubernetes API.
package apipath

import (
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ClustersRoot is where every cluster of a proxy is served.
const ClustersRoot = "/k8s/clusters/"

// FleetRoot is where all the clusters that a token names are served as one.
const FleetRoot = ClustersRoot + "*"

// ClusterRoot returns the escaped path at which a proxy serves the named cluster.
func ClusterRoot(name string) string { return ClustersRoot + url.PathEscape(name) }

// SplitPrefix separates a kcp prefix, such as /clusters/root:team or
// /services/apiexport/CLUSTER/EXPORT/clusters/*, from the rest of an escaped path.
func SplitPrefix(path string) (prefix, rest string) {
	const marker = "/clusters/"
	at := strings.Index(path, marker)
	if at < 0 || at > 0 && !strings.HasPrefix(path, "/services/") {
		return "", path
	}
	// An API group may have a resource named "clusters", which is no workspace.
	if before := path[:at+1]; strings.Contains(before, "/apis/") || strings.Contains(before, "/api/") {
		return "", path
	}
	end := at + len(marker)
	if slash := strings.IndexByte(path[end:], '/'); slash >= 0 {
		return path[:end+slash], path[end+slash:]
	}
	return path, ""
}

// Collection is a resource in one namespace or, without one, in all.
type Collection struct {
	Prefix string
	schema.GroupVersionResource
	Namespace string
}

// GroupVersionPath is the path of the discovery document that describes the collection.
func (c Collection) GroupVersionPath() string {
	if c.Group == "" {
		return c.Prefix + "/api/" + c.Version
	}
	return c.Prefix + "/apis/" + c.Group + "/" + c.Version
}

// Path is where the collection is listed and watched.
func (c Collection) Path() string {
	if c.Namespace == "" {
		return c.GroupVersionPath() + "/" + c.Resource
	}
	return c.GroupVersionPath() + "/namespaces/" + c.Namespace + "/" + c.Resource
}

// Target is what a resource path addresses.
type Target struct {
	Collection
	Name        string
	Subresource string
	// LegacyWatch is the /watch/ form of a path.
	LegacyWatch bool
	// Plain is false for a path that a server might read differently from us: one with escapes,
	// dot segments or empty segments, or whose resource has the name of a verb.
	Plain bool
}

// prefixEscapes undoes what clients do to a kcp prefix: client-go sends * as %2A.
var prefixEscapes = strings.NewReplacer("%2A", "*", "%2a", "*", "%3A", ":", "%3a", ":")

// Parse reads an escaped path, and reports false for a non-resource path. If the target is Plain, the API server
// reads the same from it, except that the server also gives a Namespace object its own name as its namespace.
func Parse(path string) (Target, bool) {
	var t Target
	t.Prefix, path = SplitPrefix(path)
	t.Prefix = prefixEscapes.Replace(t.Prefix)
	t.Plain = isPlain(t.Prefix + path)
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		t.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		t.Group, t.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return t, false
	}
	if parts[0] == "watch" && len(parts) > 1 {
		t.LegacyWatch, parts = true, parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		t.Namespace, parts = parts[1], parts[2:]
	}
	t.Resource = parts[0]
	// The server takes these words for a verb where they follow the version, as in the path for all namespaces.
	if t.Resource == "watch" || t.Resource == "proxy" {
		t.Plain = false
	}
	if len(parts) > 1 {
		t.Name = parts[1]
	}
	if len(parts) > 2 {
		t.Subresource = parts[2]
	}
	return t, true
}

func isPlain(path string) bool {
	if !strings.HasPrefix(path, "/") {
		return false
	}
	for segment := range strings.SplitSeq(path[1:], "/") {
		if segment == "" || segment == "." || segment == ".." || strings.ContainsFunc(segment, isUnusual) {
			return false
		}
	}
	return true
}

func isUnusual(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune("-._:*", r)
}
