// Package multicluster serves several clusters as one read-only API.
//
// Its lists and watches are a read.Reader over those of the clusters, and all else goes to their handlers. So a caller
// gets from each cluster just what it would get at that cluster's own path. A cluster that fails is named, and costs
// the others nothing; it never turns into a delete or a NotFound.
package multicluster

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// clusterAnnotation names an object's cluster.
	clusterAnnotation = "watchproxy.io/cluster"
	// missingAnnotation is on a bookmark, and has a JSON array of the clusters that the watch is not hearing from.
	missingAnnotation = "watchproxy.io/missing-clusters"
)

// NotServed is the state of a cluster that a token names, and the proxy doesn't have.
const NotServed status.ClusterState = "not-served"

// Member is one of a caller's clusters.
type Member struct {
	Name string
	// Reader lists and watches at the request's path, as the caller. It never gives a source.Miss.
	Reader read.Reader
	// Handler serves the cluster's API at its root. It panics only to cut an answer off.
	Handler http.Handler
	State   func() status.ClusterState
}

// Request is a request whose caller is known.
type Request struct {
	*http.Request
	// Path is the escaped path within the fleet.
	Path string
	// Identity has the only headers of the caller's, beside Accept, that the members get.
	Identity http.Header
	// Members are in order of name.
	Members []Member
}

// Options are a Server's limits.
type Options struct {
	// Memory is for the lists and documents that all requests together hold.
	Memory *budget.Pool
	// Panicked is called on a goroutine that has panicked over a cluster's answer.
	Panicked func(cluster string, cause any)
}

// Server answers the fleet's requests. It keeps nothing between them, so any replica can resume a watch.
type Server struct {
	opts Options
}

// New starts nothing.
func New(opts Options) *Server {
	return &Server{opts: opts}
}

// Serve answers a request, and returns once the members' handlers have. A list or a watch is given to serveRead.
func (s *Server) Serve(w *answer.Writer, r Request, serveRead func(read.Reader, read.Request)) {
	w.Label(source.Proxy, source.Fleet)
	p, err := newPlan(r)
	switch {
	case err != nil:
	case p.read != nil:
		serveRead(s.Reader(r.Members), *p.read)
	default:
		fan := s.newFan(r.Context(), r.Members)
		defer fan.close()
		err = p.serve(&exchange{w: w, r: r, plan: p, fan: fan})
	}
	if err != nil {
		Fail(w, err)
	}
}

// Fail answers with an error of the fleet's.
func Fail(w *answer.Writer, err error) { w.WriteStatus(statusOf(err).ErrStatus) }

// Reader returns one list, or one watch, of all the members. It reads only JSON, and never gives a source.Miss.
func (s *Server) Reader(members []Member) read.Reader { return reader{s, members} }

type reader struct {
	*Server
	members []Member
}

// exchange is a request for anything but a list or a watch, at work.
type exchange struct {
	w *answer.Writer
	r Request
	*plan
	fan *fan
}

// ForMember returns a GET for one member, with only the caller's identity and these parameters.
func (r Request) ForMember(ctx context.Context, values url.Values, accept string) *http.Request {
	path, _ := url.PathUnescape(r.Path) // the plan has checked it
	out := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: path, RawPath: r.Path, RawQuery: values.Encode()},
		Proto: r.Proto, ProtoMajor: r.ProtoMajor, ProtoMinor: r.ProtoMinor,
		Header: r.Identity.Clone(), Body: http.NoBody, Host: r.Host, RemoteAddr: r.RemoteAddr,
	}
	if accept != "" {
		out.Header.Set("Accept", accept)
	}
	return out.WithContext(ctx)
}

// warn adds the headers that tell of the members' failures and Warnings.
func (x *exchange) warn(warnings []string) { x.w.Header()["Warning"] = warnings }

type clusterList struct {
	Clusters []clusterEntry `json:"clusters"`
}

type clusterEntry struct {
	Name  string              `json:"name"`
	State status.ClusterState `json:"state"`
	Path  string              `json:"path"`
}

// ListClusters answers with the caller's clusters and their state. It asks none of them.
func ListClusters(w *answer.Writer, r Request) {
	w.Label(source.Proxy, source.Fleet)
	if r.Method != http.MethodGet {
		w.WriteStatus(errReadOnly.ErrStatus)
		return
	}
	var list clusterList
	for _, m := range r.Members {
		list.Clusters = append(list.Clusters, clusterEntry{m.Name, m.State(), apipath.ClusterRoot(m.Name)})
	}
	writeJSON(w, http.StatusOK, "application/json", list)
}

func writeJSON[T any](w http.ResponseWriter, code int, contentType string, document T) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-cache, private")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(document) // a consumer that has gone needs no answer
}

// oneCluster is the cure for whatever the fleet doesn't do.
const oneCluster = "send it to one cluster, at " + apipath.ClustersRoot + "NAME"

var errReadOnly = answer.NewStatus(http.StatusMethodNotAllowed, "the fleet is read-only: "+oneCluster)

func expired(why ...string) *apierrors.StatusError {
	return apierrors.NewResourceExpired(strings.Join(why, " ") + ": list again")
}
