package documents

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
)

// keptHeaders describe a document. The others, such as Audit-Id, belong to one exchange.
var keptHeaders = []string{
	"Content-Type", "Content-Encoding", "Etag", "Vary", "Cache-Control", "Last-Modified", "Accept-Ranges",
	"X-Content-Type-Options",
}

// variantOf tells apart the requests that the cluster may give different bytes.
func variantOf(cluster string, r *http.Request) hash {
	query := r.URL.Query()
	query.Del("timeout") // which client-go adds to all
	// The server indents JSON for these, under the same ETag.
	indented := slices.ContainsFunc([]string{"curl", "Wget", "Mozilla"}, func(agent string) bool {
		return strings.HasPrefix(r.UserAgent(), agent)
	})
	lines := func(name string) []byte { return []byte(strings.Join(r.Header.Values(name), "\n")) }
	return hashOf([]byte(cluster), []byte(r.URL.EscapedPath()), []byte(query.Encode()),
		lines("Accept"), lines("Accept-Encoding"), strconv.AppendBool(nil, indented))
}

// isPlain reports whether a request is for a whole document, on no condition but one ETag.
func isPlain(r *http.Request) bool {
	for _, name := range []string{"Range", "If-Match", "If-Modified-Since", "If-Unmodified-Since"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	held := r.Header.Values("If-None-Match")
	return r.Method == http.MethodGet && (len(held) == 0 || len(held) == 1 && isStrong(held[0]))
}

// isStrong reports whether a text is one ETag that stands for exact bytes.
func isStrong(etag string) bool { return strings.HasPrefix(etag, `"`) && strings.Count(etag, `"`) == 2 }

func (d *document) etag() string { return d.header.Get("Etag") }

// read returns the document in a response, or nil if there is no room for it. The body then stays readable.
func (s *Store) read(response *http.Response) (*document, error) {
	// Most documents are small, and come with no length. They must not each reserve room for the largest.
	for limit := int64(64 << 10); limit <= maxDocumentBytes; limit *= 4 {
		hold := s.reading.NewHold()
		if !hold.Take(limit) {
			break
		}
		body, err := kube.Peek(response, limit)
		hold.Close()
		if err == nil {
			return newDocument(response.Header, body), nil
		}
		if int64(len(body)) <= limit {
			return nil, err
		}
	}
	return nil, nil
}

func newDocument(header http.Header, body []byte) *document {
	d := &document{header: http.Header{}, body: bytes.Clone(body)}
	var described bytes.Buffer
	for _, name := range keptHeaders {
		if values := header.Values(name); values != nil {
			d.header[name] = slices.Clone(values)
		}
	}
	_ = d.header.Write(&described) // a buffer takes every write
	d.digest = hashOf(described.Bytes(), body)
	return d
}

// respond answers with the document, or with 304 if the consumer holds it. The fresh headers win over its own.
func (d *document) respond(r *http.Request, fresh http.Header) *http.Response {
	response := &http.Response{StatusCode: http.StatusOK, Header: d.header.Clone(), Request: r}
	maps.Copy(response.Header, fresh)
	body := d.body
	// A 304's word on these is about its own empty body.
	for _, name := range []string{"Content-Type", "Content-Encoding", "Content-Length"} {
		delete(response.Header, name)
	}
	if d.etag() != "" && r.Header.Get("If-None-Match") == d.etag() {
		response.StatusCode, body = http.StatusNotModified, nil
	} else {
		response.Header["Content-Type"] = d.header["Content-Type"]
		if encoding := d.header.Get("Content-Encoding"); encoding != "" {
			response.Header.Set("Content-Encoding", encoding)
		}
		response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response
}

// fromCache labels an answer, unless the shim has.
func fromCache(response *http.Response, reason source.Reason) *http.Response {
	if response.Header.Get(source.Header) == "" {
		response.Header.Set(source.Header, string(source.Cache))
		response.Header.Set(source.ReasonHeader, string(reason))
	}
	return response
}
