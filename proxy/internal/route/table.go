package route

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

// Table is the clusters that are served. Its owner replaces it whole, and never changes one that is in use.
type Table[C any] struct {
	ByName map[string]*C
	// AtRoot is the cluster that is also served at "/", if any.
	AtRoot *C
}

// apiRoots are the first segments of the paths that a cluster serves.
var apiRoots = []string{"api", "apis", "clusters", "services", "openapi", "version", "healthz", "livez", "readyz"}

// maxNameSegments bounds the search for a name with slashes.
const maxNameSegments = 8

// named finds the cluster of a path under apipath.ClustersRoot. client-go undoes the escapes in its
// server's URL, so a name such as an EKS ARN arrives as several segments. The longest name wins,
// unless a shorter one is followed by a path of the API.
func (t *Table[C]) named(path string) Route[C] {
	segments := strings.SplitN(strings.TrimPrefix(path, apipath.ClustersRoot), "/", maxNameSegments+1)
	found := Route[C]{Root: apipath.ClustersRoot + segments[0]}
	for n := 1; n <= min(len(segments), maxNameSegments); n++ {
		if found.Cluster != nil && slices.Contains(apiRoots, segments[n-1]) {
			break
		}
		escaped := strings.Join(segments[:n], "/")
		name, err := url.PathUnescape(escaped)
		if err == nil && t.ByName[name] != nil {
			found = Route[C]{Cluster: t.ByName[name], Root: apipath.ClustersRoot + escaped}
		}
	}
	found.Path = cmp.Or(path[len(found.Root):], "/")
	return found
}
