// Package deliver writes lists and watch events to a consumer, framed and compressed as the API server does it.
//
// A watch is written at its consumer's pace, on that consumer's goroutine, so a slow one delays nobody else.
package deliver

import (
	"cmp"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// gzipThreshold is the API server's.
const gzipThreshold = 128 << 10

func setHeaders(header http.Header, contentType string, warnings []string) {
	header.Set("Content-Type", contentType)
	header.Set("Cache-Control", "no-cache, private")
	for _, warning := range warnings {
		header.Add("Warning", warning)
	}
}

// offerGzip returns nil unless the consumer takes gzip.
func offerGzip(w http.ResponseWriter, r *http.Request) *wire.GzipWriter {
	if !wire.AcceptsGzip(r.Header) {
		return nil
	}
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Add("Vary", "Accept-Encoding")
	return wire.NewGzipWriter(w)
}

// List writes a list, gzipped if it is large, all at hand, and the consumer takes that.
func List(w http.ResponseWriter, r *http.Request, list *wire.List, warnings []string) error {
	setHeaders(w.Header(), string(list.Type.Encoding), warnings)
	if list.Size() > gzipThreshold && list.More == nil {
		if gzipped := offerGzip(w, r); gzipped != nil {
			return cmp.Or(gzipped.WriteList(list), gzipped.Close())
		}
	}
	_, err := list.WriteTo(w)
	return err
}

// Object writes one object, as List does a list.
func Object(w http.ResponseWriter, r *http.Request, object *wire.Object, warnings []string) error {
	setHeaders(w.Header(), string(object.Type().Encoding), warnings)
	if object.Len() > gzipThreshold {
		if gzipped := offerGzip(w, r); gzipped != nil {
			return cmp.Or(gzipped.WriteObject(object), gzipped.Close())
		}
	}
	_, err := w.Write(object.Document())
	return err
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
	// gzipped is nil for a plain watch.
	gzipped *wire.GzipWriter
}

// OpenHTTP sends the headers of a watch.
func OpenHTTP(w http.ResponseWriter, encoding wire.Encoding, warnings []string) (Events, error) {
	return open(w, nil, encoding, warnings)
}

// OpenStreamingList is OpenHTTP for a watch that is gzipped to its end, if the consumer takes that.
func OpenStreamingList(
	w http.ResponseWriter, r *http.Request, encoding wire.Encoding, warnings []string,
) (Events, error) {
	return open(w, offerGzip(w, r), encoding, warnings)
}

func open(w http.ResponseWriter, gzipped *wire.GzipWriter, encoding wire.Encoding, warnings []string) (Events, error) {
	setHeaders(w.Header(), encoding.WatchContentType(), warnings)
	w.WriteHeader(http.StatusOK)
	events := &httpEvents{w, http.NewResponseController(w), gzipped}
	return events, events.controller.Flush()
}

func (e *httpEvents) Send(batch *wire.Batch) (err error) {
	if e.gzipped != nil {
		err = e.gzipped.WriteBatch(batch)
	} else {
		_, err = batch.WriteTo(e.writer)
	}
	if err != nil {
		return err
	}
	// The flush waits. Resetting first gives the next consumer the buffer while it is still in the CPU's cache.
	batch.Reset()
	return e.controller.Flush()
}

func (e *httpEvents) Close() {
	if e.gzipped != nil {
		_ = e.gzipped.Close() // the watch is over either way
	}
}

// MustBeWhole cuts off an answer that could not be written, so that it doesn't look whole.
func MustBeWhole(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
