package multicluster

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// overHTTP is the Reader of a fake cluster.
type overHTTP struct {
	server    *Server
	asked     *Request
	transport http.RoundTripper
}

func (o overHTTP) open(ctx context.Context, r *read.Request) (*http.Response, error) {
	return kube.Client{Transport: o.transport}.Do(o.asked.ForMember(ctx, r.Values(), r.Accept))
}

func (o overHTTP) List(ctx context.Context, r read.Request) (*read.Page, error) {
	response, err := o.open(ctx, &r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, free := o.server.NewRecorder(ctx)
	_, err = io.Copy(body, response.Body)
	context.AfterFunc(ctx, free)
	if err != nil {
		return nil, err
	}
	_, document, err := body.Open(ctx)
	if err != nil {
		return nil, err
	}
	list, err := (&wire.Decoder{Encoding: wire.JSON}).ReadList(document)
	if err != nil {
		return nil, err
	}
	return &read.Page{List: *list}, nil
}

func (o overHTTP) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	response, err := o.open(ctx, &r)
	if err != nil {
		return nil, err
	}
	events := (&wire.Decoder{Encoding: wire.JSON}).Events(response.Body)
	return httpWatch{read.Ended(read.Status{}, nil), events, response.Body}, nil
}

type httpWatch struct {
	read.Watch
	events *wire.EventReader
	body   io.Closer
}

func (w httpWatch) Next(_ context.Context, batch *wire.Batch) error {
	event, err := w.events.Next()
	switch {
	case err != nil:
		return err
	case event.Type == watch.Error:
		return &apierrors.StatusError{ErrStatus: *event.Status}
	}
	batch.Add(event.Type, event.Object, time.Time{})
	return nil
}

func (w httpWatch) Close() {
	w.events.Close()
	_ = w.body.Close()
}

// serveRead stands in for the proxy's handlers.
func serveRead(w *answer.Writer, in *http.Request, reader read.Reader, r read.Request) {
	ctx, cancel := context.WithTimeout(in.Context(), cmp.Or(r.Timeout, 100*time.Hour))
	defer cancel()
	if !r.Watch {
		if page, err := reader.List(ctx, r); err != nil {
			Fail(w, err)
		} else {
			_ = deliver.List(w, in, &page.List, page.Warnings)
		}
		return
	}
	merged, err := reader.Watch(ctx, r)
	if err != nil {
		Fail(w, err)
		return
	}
	defer merged.Close()
	events, err := deliver.OpenHTTP(w, wire.JSON, merged.Status().Warnings)
	var batch wire.Batch
	for err == nil {
		if err = merged.Next(ctx, &batch); err == nil && batch.Len() > 0 {
			err = events.Send(&batch)
		}
	}
	if read.Last(merged, &batch, err, r.Bookmarks); batch.Len() > 0 {
		_ = events.Send(&batch)
	}
}
