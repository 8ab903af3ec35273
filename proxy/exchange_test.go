package proxy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"weak"

	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/route"
)

func TestAnOpenWatchKeepsItsExchangeAndNotItsRequest(t *testing.T) {
	r := newRig(t, endless)
	ctx, hangUp := context.WithCancel(t.Context())
	in := httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/v1/nodes?watch=1&timeoutSeconds=600", nil)
	in.Header.Set("Authorization", "Bearer token")
	f := frontend{r.common}
	asked := f.begin(httptest.NewRecorder(), in, route.Route[backend]{Cluster: r.table.Load().AtRoot, Path: in.URL.Path})
	if !f.prepare(asked, mark.Mark{}) {
		t.Fatal("the request was refused")
	}
	asked.reader = idleReader{waiting: make(chan struct{})}
	waiting, kept, x := asked.reader.(idleReader).waiting, weak.Make(asked), asked.exchange
	var serving sync.WaitGroup
	serving.Add(1)
	go func(asked *request) {
		defer serving.Done()
		asked.serveWatch()
	}(asked)
	<-waiting
	if runtime.GC(); kept.Value() != nil {
		t.Error("the request is still in memory")
	}
	hangUp()
	serving.Wait()
	x.close()
}

// idleReader has one watch, which gives nothing.
type idleReader struct {
	read.Reader
	waiting chan struct{}
}

func (i idleReader) Watch(context.Context, read.Request) (read.Watch, error) {
	return idleWatch{read.Ended(read.Status{Head: read.Head{Encoding: wire.JSON}}, nil), i.waiting}, nil
}

type idleWatch struct {
	read.Watch
	waiting chan struct{}
}

func (w idleWatch) Next(ctx context.Context, _ *wire.Batch) error {
	close(w.waiting)
	<-ctx.Done()
	return ctx.Err()
}
