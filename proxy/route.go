package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gorilla/mux"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

// fleet is the clusters that are served. It is replaced whole, and never changed.
type fleet struct {
	byName map[string]*backend
	atRoot *backend
}

// route is where a request is going.
type route struct {
	// backend is nil if no such cluster is served.
	backend *backend
	// root is the part of the escaped path that names the cluster, and path the rest.
	root, path string
}

func (p *Proxy) newRouter() http.Handler {
	router := mux.NewRouter().SkipClean(true).UseEncodedPath()
	namesCluster := func(r *http.Request, _ *mux.RouteMatch) bool {
		return strings.HasPrefix(pathAsSent(r), apipath.ClustersRoot)
	}
	router.MatcherFunc(namesCluster).HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.serve(w, r, p.fleet.Load().named(pathAsSent(r)))
	})
	router.NotFoundHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.serve(w, r, route{backend: p.fleet.Load().atRoot, path: pathAsSent(r)})
	})
	return router
}

// pathAsSent differs from EscapedPath for a path with a character such as |, which that escapes anew, %2F undone.
func pathAsSent(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.EscapedPath()) }

// apiRoots are the first segments of the paths that a cluster serves.
var apiRoots = []string{"api", "apis", "clusters", "services", "openapi", "version", "healthz", "livez", "readyz"}

// maxNameSegments bounds the search for a name with slashes.
const maxNameSegments = 8

// named finds the cluster of a path under apipath.ClustersRoot. client-go undoes the escapes in its
// server's URL, so a name such as an EKS ARN arrives as several segments. The longest name wins,
// unless a shorter one is followed by a path of the API.
func (f *fleet) named(path string) route {
	segments := strings.SplitN(strings.TrimPrefix(path, apipath.ClustersRoot), "/", maxNameSegments+1)
	found := route{root: apipath.ClustersRoot + segments[0]}
	for n := 1; n <= min(len(segments), maxNameSegments); n++ {
		if found.backend != nil && slices.Contains(apiRoots, segments[n-1]) {
			break
		}
		escaped := strings.Join(segments[:n], "/")
		if name, err := url.PathUnescape(escaped); err == nil && f.byName[name] != nil {
			found = route{backend: f.byName[name], root: apipath.ClustersRoot + escaped}
		}
	}
	if found.path = path[len(found.root):]; found.path == "" {
		found.path = "/"
	}
	return found
}
