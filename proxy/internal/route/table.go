package route

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/mark"
)

// Table is the clusters that are served. Its owner replaces it whole, and never changes one that is in use.
type Table[C any] struct {
	ByName map[string]*C
	// AtRoot is the cluster that is also served at "/", if any.
	AtRoot *C
	// nested has each name with a slash that has ever been served, since its path lies within a shorter name's.
	nested map[string]bool
}

// Next returns the table that is to replace this one.
func (t *Table[C]) Next(byName map[string]*C, atRoot string) *Table[C] {
	next := &Table[C]{ByName: byName, AtRoot: byName[atRoot], nested: map[string]bool{}}
	maps.Copy(next.nested, t.nested)
	for name := range byName {
		if strings.Contains(name, "/") {
			next.nested[name] = true
		}
	}
	return next
}

// apiRoots are the first segments of the paths that a cluster serves.
var apiRoots = []string{"api", "apis", "clusters", "services", "openapi", "version", "healthz", "livez", "readyz"}

// maxNameSegments bounds the search for a name with slashes.
const maxNameSegments = 8

// named finds the cluster of a path under apipath.ClustersRoot. client-go undoes the escapes in its
// server's URL, so a name such as an EKS ARN arrives as several segments. The longest name wins,
// unless a shorter one is followed by a path of the API. A path for a longer name that is not served finds no
// cluster: its token must not reach that of the shorter one.
func (t *Table[C]) named(path string) Route[C] {
	segments := strings.SplitN(strings.TrimPrefix(path, apipath.ClustersRoot), "/", maxNameSegments+1)
	found := Route[C]{Root: apipath.ClustersRoot + segments[0]}
	for n := 1; n <= min(len(segments), maxNameSegments); n++ {
		if found.Cluster != nil && slices.Contains(apiRoots, segments[n-1]) {
			break
		}
		escaped := strings.Join(segments[:n], "/")
		name, err := url.PathUnescape(escaped)
		if err == nil && (t.ByName[name] != nil || t.nested[name]) {
			found = Route[C]{Cluster: t.ByName[name], Root: apipath.ClustersRoot + escaped}
		}
	}
	if found.Cluster != nil {
		var rest string
		found.Mark, rest = mark.Cut(path[len(found.Root):])
		found.Root = path[:len(path)-len(rest)]
		if more := restOfName(rest); more != "" {
			found = Route[C]{Root: found.Root + more}
		}
	}
	found.Path = cmp.Or(path[len(found.Root):], "/")
	return found
}

// restOfName returns what stands before a path of the API, such as /eu in /eu/api/v1. No cluster serves such a path,
// other than for its log files, or as a gateway to more clusters. A view's name is the proxy's to look up.
func restOfName(path string) string {
	if strings.HasPrefix(path, "/logs/") || strings.HasPrefix(path, apipath.ClustersRoot) ||
		strings.HasPrefix(path, apipath.ViewsRoot) {
		return ""
	}
	segments := strings.SplitN(path, "/", maxNameSegments+2)
	at := slices.IndexFunc(segments, func(segment string) bool { return slices.Contains(apiRoots, segment) })
	rest := strings.Join(segments[:max(at, 0)], "/")
	if strings.Trim(rest, "/.") == "" {
		return "" // empty and dot segments are for the cluster to judge
	}
	return rest
}
