package proxy

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/fleetview"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// fleetShare is the part of --max-cache-bytes that the fleet's lists may hold while they are put together.
const fleetShare = 4

// fleetFrontend serves the fleet and the list of clusters. It reaches a cluster only through frontend.serve.
type fleetFrontend struct {
	clusters frontend
	table    func() *route.Table[backend]
	server   *fleetview.Server
}

func newFleetFrontend(c *common, table func() *route.Table[backend]) *fleetFrontend {
	return &fleetFrontend{clusters: frontend{c}, table: table, server: fleetview.New(fleetview.Options{
		Memory: c.budget.NewPool(c.Settings.MaxCacheBytes / fleetShare), Panicked: c.panics.note,
		Socket: deliver.Socket{
			PingInterval: c.Settings.WebSocketPingInterval, StallTimeout: c.Settings.StalledConsumerTimeout,
		},
	})}
}

// route gives a request to the fleet or to its cluster. A cluster that is named "*" keeps its path.
func (f *fleetFrontend) route(w http.ResponseWriter, r *http.Request, to route.Route[backend]) {
	isStar := to.Root == apipath.FleetRoot || strings.EqualFold(to.Root, apipath.ClusterRoot("*"))
	sent := route.PathAsSent(r)
	switch {
	case isStar && to.Cluster == nil:
		f.serve(w, &request{Request: r, root: to.Root, path: to.Path}, f.server.Serve)
	case sent == apipath.ClustersRoot, sent+"/" == apipath.ClustersRoot:
		f.serve(w, &request{Request: r, path: sent}, fleetview.ListClusters)
	default:
		f.clusters.serve(w, r, to)
	}
}

func (f *fleetFrontend) serve(writer http.ResponseWriter, r *request, next func(*answer.Writer, fleetview.Request)) {
	c := f.clusters
	r.began, r.meter = time.Now(), &usage.Meter{}
	defer recordEnd(r)
	w := answer.NewWriter(writer, answer.Options{
		Path: r.path, StallTimeout: c.Settings.StalledConsumerTimeout, OnWrite: r.meter.AddBytes,
		OnHeader: func(outcome answer.Outcome) { record(c.common, nil, r, outcome, writer.Header()) },
	})
	defer w.Close()
	defer c.panics.recoverRequest(w, "")

	if !c.screen(w, r) {
		return
	}
	caller, refusal := identity.IdentifyFleet(r.Request, c.Tokens)
	switch {
	case refusal != nil:
		refuseIdentity(w, refusal)
	case r.Header.Get("Upgrade") != "" && !c.origins.AllowUpgrade(r.Request, false):
		refuseOrigin(w, r)
	default:
		next(w, fleetview.Request{Request: r.Request, Path: r.path, Identity: caller.Header, Members: f.members(caller)})
	}
}

// members are the caller's clusters, in order of name. Each is looked up anew for every request to it.
func (f *fleetFrontend) members(caller identity.Fleet) []fleetview.Member {
	var members []fleetview.Member
	for _, name := range slices.Compact(slices.Sorted(slices.Values(caller.Clusters))) {
		serve := func(w http.ResponseWriter, r *http.Request) {
			f.clusters.serve(w, r, route.Route[backend]{
				Cluster: f.table().ByName[name], Root: apipath.ClusterRoot(name), Path: route.PathAsSent(r),
			})
		}
		state := func() status.ClusterState { return stateOf(f.table().ByName[name]) }
		members = append(members, fleetview.Member{Name: name, Handler: http.HandlerFunc(serve), State: state})
	}
	return members
}

func stateOf(b *backend) status.ClusterState {
	switch {
	case b == nil:
		return fleetview.NotServed
	case b.Cluster == nil:
		return status.ClusterDown
	default:
		return b.health.State()
	}
}
