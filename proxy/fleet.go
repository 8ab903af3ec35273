package proxy

import (
	"net/http"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/multicluster"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
)

// fleetFrontend serves the fleet and the list of clusters. It reaches a cluster only by a request to the frontend.
type fleetFrontend struct {
	frontend
	table  func() *route.Table[backend]
	server *multicluster.Server
}

func newFleetFrontend(c *common, table func() *route.Table[backend]) *fleetFrontend {
	return &fleetFrontend{frontend: frontend{c}, table: table, server: multicluster.New(multicluster.Options{
		Memory: holdLists, Panicked: c.panics.note,
	})}
}

// route gives a request to the fleet or to its cluster. A cluster that is named "*" keeps its path.
func (f *fleetFrontend) route(w http.ResponseWriter, in *http.Request, to route.Route[backend]) {
	isStar := to.Root == apipath.FleetRoot || strings.EqualFold(to.Root, apipath.ClusterRoot("*"))
	sent := route.PathAsSent(in)
	switch {
	case isStar && to.Cluster == nil:
		f.serveFleet(w, in, to, func(r *request, asked *multicluster.Request) {
			f.server.Serve(r.w, asked, r.serveRead)
		})
	case sent == apipath.ClustersRoot, sent+"/" == apipath.ClustersRoot:
		f.serveFleet(w, in, route.Route[backend]{Path: sent}, func(r *request, asked *multicluster.Request) {
			multicluster.ListClusters(r.w, *asked)
		})
	default:
		f.serve(w, in, to)
	}
}

func (f *fleetFrontend) serveFleet(
	w http.ResponseWriter, in *http.Request, to route.Route[backend], next func(*request, *multicluster.Request),
) {
	r := f.begin(w, in, to)
	defer r.close()
	defer f.panics.recoverRequest(r.w, "")
	if !f.screen(r) {
		return
	}
	caller, refusal := identity.IdentifyFleet(r.Request, f.Tokens)
	if !f.accept(r, refusal, false) || !r.charge.takeForFleet() {
		return
	}
	asked := &multicluster.Request{Request: r.Request, Path: to.Path, Identity: caller.Header}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(caller.Clusters))) {
		m := &fleetMember{fleetFrontend: f, name: name, asked: asked, whole: r.exchange}
		asked.Members = append(asked.Members, multicluster.Member{
			Name: name, Reader: m, Handler: m, State: m.state, AwaitTurn: m.awaitTurn,
		})
	}
	next(r, asked)
}

func (r *request) serveRead(reader read.Reader, q read.Request) {
	r.reader, r.read, r.plan.WebSocket = reader, q, r.Header.Get("Upgrade") != ""
	r.charge.isWatch.Store(q.Watch)
	if q.Watch {
		r.serveWatch()
	} else {
		r.serveList()
	}
}
