// Package reply turns documents into HTTP responses.
package reply

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// minGzipBytes is the size below which compression saves too little.
const minGzipBytes = 4 << 10

// Document is an immutable answer, which may be served many times.
type Document struct {
	ContentType string
	Body        []byte
	etag        string
	gzipped     func() []byte
}

// New returns a document whose ETag depends on its content alone, so all replicas agree on it.
func New(contentType string, body []byte) *Document {
	return &Document{
		ContentType: contentType,
		Body:        body,
		etag:        fmt.Sprintf(`"%X"`, sha256.Sum256(body)),
		gzipped: sync.OnceValue(func() []byte {
			var buf bytes.Buffer
			w := gzip.NewWriter(&buf)
			_, _ = w.Write(body) // a bytes.Buffer never fails
			_ = w.Close()
			return buf.Bytes()
		}),
	}
}

// JSON returns the document that encodes a value.
func JSON[T any](value T) (*Document, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return New("application/json", append(body, '\n')), nil
}

// Respond answers a request with the document, or with 304.
func (d *Document) Respond(req *http.Request) *http.Response {
	header := http.Header{
		"Content-Type":  {d.ContentType},
		"Cache-Control": {"no-cache, private"},
		"Etag":          {d.etag},
		"Vary":          {"Accept", "Accept-Encoding"},
	}
	switch {
	case Holds(req, d.etag):
		return NotModified(req, header)
	case len(d.Body) >= minGzipBytes && wire.AcceptsGzip(req.Header):
		header.Set("Content-Encoding", "gzip")
		return Response(req, http.StatusOK, header, d.gzipped())
	}
	return Response(req, http.StatusOK, header, d.Body)
}

// Response returns a complete response. It keeps the header.
func Response(req *http.Request, code int, header http.Header, body []byte) *http.Response {
	header.Set("Content-Length", strconv.Itoa(len(body)))
	return &http.Response{
		Status:        fmt.Sprintf("%d %s", code, http.StatusText(code)),
		StatusCode:    code,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       req,
	}
}

// NotModified returns the 304 that stands for a 200 with this header.
func NotModified(req *http.Request, header http.Header) *http.Response {
	resp := Response(req, http.StatusNotModified, header, nil)
	for _, name := range []string{"Content-Length", "Content-Type", "Content-Encoding"} {
		header.Del(name)
	}
	return resp
}

// Holds reports whether the request's If-None-Match names the ETag.
func Holds(req *http.Request, etag string) bool {
	for _, held := range Values(req.Header, "If-None-Match") {
		if etag != "" && (held == "*" || strings.TrimPrefix(held, "W/") == strings.TrimPrefix(etag, "W/")) {
			return true
		}
	}
	return false
}

// Values splits a comma-separated header.
func Values(header http.Header, name string) []string {
	var values []string
	for value := range strings.SplitSeq(strings.Join(header.Values(name), ","), ",") {
		if value = strings.TrimSpace(value); value != "" {
			values = append(values, value)
		}
	}
	return values
}
