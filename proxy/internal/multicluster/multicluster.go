// Package multicluster serves several clusters as one read-only API.
//
// Its lists and watches are a read.Reader over those of the clusters, and all else goes to their handlers. So a caller
// gets from each cluster just what it would get at that cluster's own path. Namespaces and cluster-scoped names are
// qualified on the way out, and lead back to their cluster on the way in. A cluster that fails is named, and never
// turns into a delete or a NotFound: a list goes without it only for a client that shows warnings, or has asked.
package multicluster

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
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
	// It counts the memory of a page that has no More, until the context ends.
	Reader read.Reader
	// Handler serves the cluster's API at its root. It panics only to cut an answer off.
	Handler http.Handler
	State   func() status.ClusterState
	// AwaitTurn waits for the caller's turn to be sent so many bytes. Call it only after a List that has succeeded.
	// That takes no turn itself, since a request that held some and waited for more could wait for ever.
	AwaitTurn func(ctx context.Context, size int) (release func(), err error)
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
	// Memory returns a hold for lists and documents, on the quota of the request that has this context.
	Memory func(context.Context) *fair.Hold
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
// It takes a qualified name out of the request's Path.
func (s *Server) Serve(w *answer.Writer, r *Request, serveRead func(read.Reader, read.Request)) {
	w.Label(source.Proxy, source.Fleet)
	p, err := newPlan(r)
	switch {
	case err != nil:
	case p.read != nil:
		serveRead(reader{s, p.members, r.Members, p.allowsPartial}, *p.read)
	default:
		fan := s.newFan(r.Context(), p.members)
		defer fan.close()
		err = p.serve(&exchange{w: w, r: *r, plan: p, fan: fan})
	}
	if err != nil {
		Fail(w, err)
	}
}

// Fail answers with an error of the fleet's.
func Fail(w *answer.Writer, err error) { w.WriteStatus(statusOf(err).ErrStatus) }

// reader gives one list, or one watch, of some members. It reads only JSON, and never gives a source.Miss.
type reader struct {
	*Server
	// members are those of all that the request's names lead to.
	members, all []Member
	// allowsPartial lets a list go without a member that is missing.
	allowsPartial bool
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
