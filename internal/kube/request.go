package kube

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// NewGet returns a request for a cluster's transport, which supplies the server. The path has no escapes.
func NewGet(ctx context.Context, path string, query url.Values, accept string) *http.Request {
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Path: path, RawPath: path, RawQuery: query.Encode()},
		Header: http.Header{"Accept": {accept}},
	}
	return request.WithContext(ctx)
}

// NewPost is NewGet for a JSON body.
func NewPost(ctx context.Context, path string, body []byte) *http.Request {
	request := NewGet(ctx, path, nil, "application/json")
	request.Method = http.MethodPost
	request.Header.Set("Content-Type", "application/json")
	SetBody(request, body)
	return request
}

// SetBody gives a request a body that can be sent again, should the server turn the request away unread.
func SetBody(request *http.Request, body []byte) {
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body, _ = request.GetBody()
	request.ContentLength, request.TransferEncoding = int64(len(body)), nil
}

// Peek returns the whole body of a response, or an error if it is cut off or longer than the limit.
// Either way the body can then be read from its start, with the same result as if nobody had looked.
func Peek(response *http.Response, limit int64) ([]byte, error) {
	body := response.Body
	head, err := io.ReadAll(io.LimitReader(body, limit+1))
	var rest io.Reader = body
	if err != nil {
		rest = failedReader{err}
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), rest), body}
	if err == nil && int64(len(head)) > limit {
		err = fmt.Errorf("the answer is longer than %d bytes", limit)
	}
	return head, err
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }
