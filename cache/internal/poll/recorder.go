package poll

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

type recorder struct {
	baselines *Baselines
	question  Question
	client    *kube.CollectionClient
}

func (r recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	// A server may ignore a limit, so clients take a list in one piece.
	request = request.Clone(request.Context())
	values := request.URL.Query()
	values.Del("limit")
	request.URL.RawQuery = values.Encode()
	request.Header.Del("Accept-Encoding")
	response, err := r.client.Transport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	body := &recording{ReadCloser: response.Body, claim: r.baselines.account.NewClaim()}
	body.keep = func(list *wire.List) { r.baselines.keep(r.question, values.Get("continue"), list) }
	if reader, err := r.client.Items(response.Header, io.TeeReader(response.Body, &body.decoded)); err == nil {
		// With no length the consumer waits for the body's end, and so its watch comes after the list is kept.
		body.reader, response.Body, response.ContentLength = reader, body, -1
		response.Header.Del("Content-Length")
	}
	return response, nil
}

// recording passes a body on as it is decoded. A list that is malformed or doesn't fit is only passed on.
type recording struct {
	io.ReadCloser
	// reader is nil once the recording is over.
	reader *wire.ListReader
	// decoded is what the reader has taken, and the consumer has not.
	decoded bytes.Buffer
	claim   *budget.Claim
	items   []*wire.Object
	keep    func(*wire.List)
}

func (r *recording) Read(p []byte) (int, error) {
	for r.decoded.Len() == 0 && r.reader != nil {
		o, err := r.reader.Next()
		if err == nil && r.claim.Grow(o.Size()) {
			r.items = append(r.items, o)
			continue
		}
		list := r.reader.List
		list.Items = r.items
		r.stop()
		if errors.Is(err, io.EOF) {
			r.keep(&list)
		}
	}
	if r.decoded.Len() > 0 {
		return r.decoded.Read(p)
	}
	return r.ReadCloser.Read(p)
}

func (r *recording) stop() {
	if r.reader != nil {
		r.reader.Close()
		r.claim.Release()
		r.reader, r.items = nil, nil
	}
}

func (r *recording) Close() error {
	r.stop()
	return r.ReadCloser.Close()
}
