package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/multicluster"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/status"
)

// fleetMember is one cluster of one request to the fleet. It is looked up anew each time that it is asked.
type fleetMember struct {
	*fleetFrontend
	name  string
	asked *multicluster.Request
	// whole is the fleet's own request, and listed the last one for a list of this cluster's that knew its consumer.
	whole  *exchange
	listed atomic.Pointer[exchange]
}

// memberCaller reads a page that is sent as a part of the fleet's answer.
type memberCaller struct {
	caller
	whole *exchange
}

func (c memberCaller) Interrupt() { caller{c.whole}.Interrupt() }

// AwaitTurn leaves the turn for sending to the fleet, which takes one for all its pages.
func (c memberCaller) AwaitTurn(ctx context.Context, work status.Work, size int, queued func()) (func(), error) {
	if work == status.WorkList {
		return func() {}, nil
	}
	return c.caller.AwaitTurn(ctx, work, size, queued)
}

func (m *fleetMember) awaitTurn(ctx context.Context, size int) (release func(), err error) {
	return caller{m.listed.Load()}.AwaitTurn(ctx, status.WorkList, size, nil)
}

func (m *fleetMember) routeTo(in *http.Request) route.Route[backend] {
	return route.Route[backend]{
		Cluster: m.table().ByName[m.name], Root: apipath.ClusterRoot(m.name), Path: route.PathAsSent(in),
	}
}

func (m *fleetMember) state() status.ClusterState {
	switch b := m.table().ByName[m.name]; {
	case b == nil:
		return multicluster.NotServed
	case b.Cluster == nil:
		return status.ClusterDown
	default:
		return b.health.Health().State
	}
}

func (m *fleetMember) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	m.serve(w, in, m.routeTo(in))
}

// begin makes the request that the caller would have sent to this cluster. It has the same checks, limits and records.
func (m *fleetMember) begin(ctx context.Context, q *read.Request, w http.ResponseWriter) *request {
	in := m.asked.ForMember(ctx, q.Values(), q.Accept)
	return m.frontend.begin(w, in, m.routeTo(in))
}

// List takes the page of the cluster's Reader as it is, and reads any other answer.
func (m *fleetMember) List(ctx context.Context, q read.Request) (page *read.Page, err error) {
	recorder, free := m.server.NewRecorder(ctx)
	r := m.begin(ctx, &q, recorder)
	r.atClose(free)
	defer func() { context.AfterFunc(ctx, r.close) }() // the page is held until then
	recorder.Run(func() {
		if !m.prepare(r, mark.Mark{}) {
			return
		}
		m.listed.Store(r.exchange)
		if r.read.Caller = (memberCaller{caller{r.exchange}, m.whole}); r.plan.Handler == classify.List {
			page = r.list()
		} else {
			r.answer()
		}
	})
	if page != nil {
		r.w.WriteHeader(http.StatusOK)
		r.meter.AddBytes(page.Size())
		return page, nil
	}
	header, body, err := recorder.Open(ctx)
	if err != nil {
		return nil, err
	}
	list, err := (&wire.Decoder{Encoding: wire.JSON}).ReadList(body)
	if err != nil {
		return nil, err
	}
	return &read.Page{List: *list, Warnings: header["Warning"]}, nil
}

var errUnwatched = errors.New("it refused a watch, and then accepted one")

// Watch has a watch of the caller's own take the place of one that would be forwarded.
func (m *fleetMember) Watch(ctx context.Context, q read.Request) (watch read.Watch, err error) {
	recorder, free := m.server.NewRecorder(ctx)
	defer free()
	r := m.begin(ctx, &q, recorder)
	defer func() {
		if watch == nil {
			r.close()
		}
	}()
	recorder.Accepted = func(http.Header) io.Writer {
		if watch == nil {
			r.end(errUnwatched)
		}
		return nil
	}
	recorder.Run(func() {
		if m.prepare(r, mark.Mark{}) {
			watch = r.watchForFleet()
		}
	})
	if watch == nil {
		_, _, err = recorder.Result(ctx)
		return nil, cmp.Or(err, errUnwatched)
	}
	r.w.WriteHeader(http.StatusOK)
	return watch, nil
}

// watchForFleet returns nil once the request is answered.
func (r *request) watchForFleet() read.Watch {
	if r.plan.Handler == classify.Forward && r.plan.Narrow(r.Request) == "" {
		r.read = r.plan.Read(r.Request, r.read.Caller)
	}
	if r.plan.Handler != classify.Watch {
		r.answer()
		return nil
	}
	watch, err := r.reader.Watch(r.Context(), r.read)
	miss, isMiss := errors.AsType[source.Miss](err)
	if _, isDetour := errors.AsType[read.Detour](err); isMiss && (!isDetour || miss == source.Miss(source.NotAllowed)) {
		watch, err = r.backend.setup.Load().cache.WatchDirect(r.Context(), r.read, miss)
	}
	if err != nil {
		r.fail(err)
		return nil
	}
	return &memberWatch{openWatch: r.follow(watch)}
}

// memberWatch is recorded as a consumer's watch is, and closes its request.
type memberWatch struct {
	*openWatch
	cause error
}

func (w *memberWatch) Next(_ context.Context, batch *wire.Batch) error {
	w.cause = w.next(batch)
	for _, event := range batch.Events() {
		w.x.meter.AddBytes(event.Object.Len())
	}
	return w.cause
}

func (w *memberWatch) Close() {
	w.x.noteEnd(w.cause)
	w.Watch.Close()
	w.x.close()
}
