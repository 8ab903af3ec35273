package kubeclient

import (
	"bytes"
	"context"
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
