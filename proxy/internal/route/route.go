// Package route finds the cluster that a request is for, and the path within that cluster.
//
// It never cleans, redirects or re-escapes a path: the cluster gets the bytes that the consumer sent.
package route

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/gorilla/mux"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/mark"
)

// Route is where a request is going. C is whatever the caller keeps for a cluster.
type Route[C any] struct {
	// Cluster is nil if no such cluster is served.
	Cluster *C
	// Root is the part of the escaped path that names the cluster, and Path the rest.
	Root, Path string
	// Mark says which cluster the URL was printed for. It is zero for a URL that has only a name.
	Mark mark.Mark
}

// NewRouter returns a handler that gives every request to serve, with its route by the table of that moment.
func NewRouter[C any](table func() *Table[C], serve func(http.ResponseWriter, *http.Request, Route[C])) http.Handler {
	router := mux.NewRouter().SkipClean(true).UseEncodedPath()
	router.MatcherFunc(hasPrefix(apipath.ClustersRoot)).HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, table().named(PathAsSent(r)))
	})
	router.NotFoundHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, Route[C]{Cluster: table().AtRoot, Path: PathAsSent(r)})
	})
	// The router's own ServeHTTP would stay on every watch's stack, with two copies of its request.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		match := new(mux.RouteMatch)
		router.Match(r, match)
		match.Handler.ServeHTTP(w, r)
	})
}

// hasPrefix is mux's PathPrefix for the path as it was sent.
func hasPrefix(prefix string) mux.MatcherFunc {
	return func(r *http.Request, _ *mux.RouteMatch) bool { return strings.HasPrefix(PathAsSent(r), prefix) }
}

// PathAsSent differs from EscapedPath for a path with a character such as |.
// EscapedPath escapes such a path anew, and so turns its %2F into a slash.
func PathAsSent(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.EscapedPath()) }
