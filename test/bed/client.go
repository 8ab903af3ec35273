package bed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Client sends raw requests as one user. It follows no redirect, retries nothing and decompresses nothing.
//
// A path is sent as it is given, query included. A body is nil, a string or []byte to send as it is,
// or a value to send as JSON.
type Client struct {
	t         T
	endpoint  Endpoint
	user      User
	header    http.Header
	transport *http.Transport
}

// NewClient returns a client with an HTTP/2 connection of its own.
func NewClient(t T, endpoint Endpoint, user User) *Client {
	t.Helper()
	c := &Client{t: t, endpoint: endpoint, user: user, header: http.Header{}, transport: endpoint.Transport(t, user, HTTP2)}
	if user.Token != "" {
		c.header.Set("Authorization", "Bearer "+user.Token)
	}
	return c
}

// For returns a copy that fails another T, such as a subtest's.
func (c *Client) For(t T) *Client {
	clone := *c
	clone.t = t
	return &clone
}

// With returns a copy that sends a header with these values, or not at all if there are none.
func (c *Client) With(header string, values ...string) *Client {
	clone := *c
	clone.header = c.header.Clone()
	clone.header[http.CanonicalHeaderKey(header)] = values
	return &clone
}

// As returns a copy that impersonates.
func (c *Client) As(user string, groups ...string) *Client {
	return c.With("Impersonate-User", user).With("Impersonate-Group", groups...)
}

// Over returns a copy that has connections of its own, with that protocol.
func (c *Client) Over(protocol Protocol) *Client {
	c.t.Helper()
	clone := *c
	clone.transport = c.endpoint.Transport(c.t, c.user, protocol)
	return &clone
}

// Open sends a request and returns at the headers. The caller closes the body.
func (c *Client) Open(ctx context.Context, method, path string, body any) (*http.Response, error) {
	content, err := encode(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint.URL+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header = c.header.Clone()
	if _, set := request.Header["Content-Type"]; !set && body != nil {
		request.Header.Set("Content-Type", "application/json")
		if method == http.MethodPatch {
			request.Header.Set("Content-Type", "application/merge-patch+json")
		}
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, request.URL, err)
	}
	return response, nil
}

func encode(body any) ([]byte, error) {
	switch body := body.(type) {
	case nil:
		return nil, nil
	case []byte:
		return body, nil
	case string:
		return []byte(body), nil
	}
	return json.Marshal(body)
}

// Response is a whole answer.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte

	request string
}

// Source is who answered, by the proxy's header: cache, dedicated, forward, shim or proxy.
func (r *Response) Source() string { return r.Header.Get("X-Watchproxy-Source") }

// Reason is the proxy's reason for that source.
func (r *Response) Reason() string { return r.Header.Get("X-Watchproxy-Reason") }

// Err describes an answer that isn't 2xx, and is nil otherwise.
func (r *Response) Err() error {
	if r.Code/100 == 2 {
		return nil
	}
	return fmt.Errorf("%s: %d %.2000s", r.request, r.Code, bytes.TrimSpace(r.Body))
}

// Decode parses the body as JSON.
func (r *Response) Decode(t T, into any) {
	t.Helper()
	decode(t, r.Body, into)
}

func decode(t T, data []byte, into any) {
	t.Helper()
	if err := json.Unmarshal(data, into); err != nil {
		t.Fatalf("%v, in %.500q", err, data)
	}
}

func headOf(response *http.Response) *Response {
	return &Response{Code: response.StatusCode, Header: response.Header, request: response.Request.Method + " " + response.Request.URL.String()}
}

func readAll(response *http.Response) (*Response, error) {
	defer response.Body.Close()
	whole := headOf(response)
	var err error
	if whole.Body, err = io.ReadAll(response.Body); err != nil {
		return nil, fmt.Errorf("%s: %w", whole.request, err)
	}
	return whole, nil
}

// Try sends a request and reads the answer, of any status. It never fails the test, and works in a cleanup.
func (c *Client) Try(method, path string, body any) (*Response, error) {
	return c.try(context.Background(), method, path, body)
}

func (c *Client) try(ctx context.Context, method, path string, body any) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	response, err := c.Open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	return readAll(response)
}

// Probe returns nil if a GET is answered with 2xx. It suits Eventually.
func (c *Client) Probe(path string) error {
	response, err := c.Try(http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return response.Err()
}

// Do sends a request that must get an answer, of any status.
func (c *Client) Do(method, path string, body any) *Response {
	c.t.Helper()
	response, err := c.Try(method, path, body)
	Check(c.t, err)
	return response
}

// Must sends a request that must succeed. So must those of the methods below.
func (c *Client) Must(method, path string, body any) *Response {
	c.t.Helper()
	var response *Response
	Eventually(c.t, func() error {
		if response = c.Do(method, path, body); isBetweenHandlers(response) {
			return response.Err()
		}
		return nil
	})
	Check(c.t, response.Err())
	return response
}

// isBetweenHandlers reports a request that the server turned away untouched, as it does for a moment after a CRD's edit.
func isBetweenHandlers(r *Response) bool {
	return r.Code == http.StatusServiceUnavailable && bytes.Contains(r.Body, []byte("apiserver is shutting down")) ||
		r.Code == http.StatusTooManyRequests && bytes.Contains(r.Body, []byte("storage is (re)initializing"))
}

// Get reads any path.
func (c *Client) Get(path string) *Response {
	c.t.Helper()
	return c.Must(http.MethodGet, path, nil)
}

// Object reads one object.
func (c *Client) Object(path string) Object {
	c.t.Helper()
	return c.object(http.MethodGet, path, nil)
}

// List reads a collection, or one page of it.
func (c *Client) List(path string) (list List) {
	c.t.Helper()
	c.Get(path).Decode(c.t, &list)
	return list
}

// Create adds an object to a collection.
func (c *Client) Create(collection string, object any) Object {
	c.t.Helper()
	return c.object(http.MethodPost, collection, object)
}

// Apply creates or changes the object at a path by server-side apply. The object may be YAML.
func (c *Client) Apply(path string, object any) Object {
	c.t.Helper()
	return c.With("Content-Type", "application/apply-patch+yaml").object(http.MethodPatch, Query(path, "fieldManager=bed&force=true"), object)
}

// Patch changes an object by a JSON merge patch.
func (c *Client) Patch(path string, patch any) Object {
	c.t.Helper()
	return c.object(http.MethodPatch, path, patch)
}

// Delete removes an object, or all of a collection.
func (c *Client) Delete(path string) {
	c.t.Helper()
	c.Must(http.MethodDelete, path, nil)
}

func (c *Client) object(method, path string, body any) (object Object) {
	c.t.Helper()
	c.Must(method, path, body).Decode(c.t, &object)
	return object
}
