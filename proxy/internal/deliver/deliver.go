// Package deliver writes lists and watch events to a consumer, framed and compressed as the API server does it.
//
// A watch is written at its consumer's pace, on that consumer's goroutine, so a slow one delays nobody else.
package deliver

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// gzipThreshold is the API server's.
const gzipThreshold = 128 << 10

var gzipWriters = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	return writer
}}

func setHeaders(header http.Header, contentType string, warnings []string) {
	header.Set("Content-Type", contentType)
	header.Set("Cache-Control", "no-cache, private")
	for _, warning := range warnings {
		header.Add("Warning", warning)
	}
}

// List writes a list, gzipped if it is large and the consumer takes that.
func List(w http.ResponseWriter, r *http.Request, list *wire.List, warnings []string) error {
	setHeaders(w.Header(), string(list.Type.Encoding), warnings)
	return writeBody(w, r, list, list.Size())
}

// Object writes one object, as List does a list.
func Object(w http.ResponseWriter, r *http.Request, object *wire.Object, warnings []string) error {
	setHeaders(w.Header(), string(object.Type().Encoding), warnings)
	document := object.Document()
	return writeBody(w, r, bytes.NewReader(document), len(document))
}

func writeBody(w http.ResponseWriter, r *http.Request, body io.WriterTo, size int) error {
	if !wire.AcceptsGzip(r.Header) || size <= gzipThreshold {
		_, err := body.WriteTo(w)
		return err
	}
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Add("Vary", "Accept-Encoding")
	compressed := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(compressed)
	defer compressed.Reset(nil)
	compressed.Reset(w)
	if _, err := body.WriteTo(compressed); err != nil {
		return err
	}
	return compressed.Close()
}

// Events is the consumer's end of a watch.
type Events interface {
	// Send writes a batch that has events, empties it, and flushes.
	Send(*wire.Batch) error
	Close()
}

type httpEvents struct {
	writer     http.ResponseWriter
	controller *http.ResponseController
}

// OpenHTTP sends the headers of a watch.
func OpenHTTP(w http.ResponseWriter, encoding wire.Encoding, warnings []string) (Events, error) {
	setHeaders(w.Header(), encoding.WatchContentType(), warnings)
	w.WriteHeader(http.StatusOK)
	events := &httpEvents{w, http.NewResponseController(w)}
	return events, events.controller.Flush()
}

func (e *httpEvents) Send(batch *wire.Batch) error {
	if _, err := batch.WriteTo(e.writer); err != nil {
		return err
	}
	// The flush waits. Resetting first gives the next consumer the buffer while it is still in the CPU's cache.
	batch.Reset()
	return e.controller.Flush()
}

func (*httpEvents) Close() {}
