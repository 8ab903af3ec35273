// Package upstream sends the shim's own reads to a cluster.
package upstream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"
)

// The forms that can be asked for.
const (
	JSON     = "application/json"
	Metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + JSON
)

const (
	// maxBodyBytes leaves room for the list of a few thousand CRDs.
	maxBodyBytes = 256 << 20
	// maxErrorBytes is also what a probe reads in order to keep its connection.
	maxErrorBytes = 64 << 10
	concurrency   = 8
)

// Client reads under one kcp prefix, with one credential.
type Client struct {
	Transport http.RoundTripper
	// Prefix is escaped.
	Prefix string
}

// Get decodes the answer to a path, which may have a query, and returns a *StatusError unless it is 200.
func Get[T any](ctx context.Context, c Client, path, accept string) (T, error) {
	var value T
	resp, err := c.send(ctx, path, http.Header{"Accept": {accept}, "Accept-Encoding": {"gzip"}})
	if err != nil {
		return value, err
	}
	body, err := Body(resp)
	if err == nil {
		err = json.Unmarshal(body, &value)
	}
	if err != nil {
		return value, fmt.Errorf("reading %s%s: %w", c.Prefix, path, err)
	}
	return value, nil
}

// Probe finds out whether a path is served, and returns its ETag, if any.
// It is a conditional GET, because RBAC grants "get" and not "head".
func (c Client) Probe(ctx context.Context, path, accept string) (etag string, err error) {
	resp, err := c.send(ctx, path, http.Header{"Accept": {accept}, "If-None-Match": {"*"}})
	if err != nil {
		return "", err
	}
	_, _ = io.CopyN(io.Discard, resp.Body, maxErrorBytes)
	_ = resp.Body.Close()
	return resp.Header.Get("ETag"), nil
}

// Serves reports whether a path is served or missing. Any other outcome is an error.
func (c Client) Serves(ctx context.Context, path string) (bool, error) {
	_, err := c.Probe(ctx, path, JSON+", */*")
	if Missing(err) {
		return false, nil
	}
	return err == nil, err
}

func (c Client) send(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	target, err := url.ParseRequestURI(c.Prefix + path)
	if err != nil {
		return nil, err
	}
	header.Set("User-Agent", "watchproxy-shim")
	req := &http.Request{Method: http.MethodGet, URL: target, Header: header}
	resp, err := c.Transport.RoundTrip(req.WithContext(ctx))
	if err != nil || resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNotModified {
		return resp, err
	}
	defer func() { _ = resp.Body.Close() }()
	raw, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	body, _ := decode(resp.Header, raw)
	resp.Header.Del("Content-Encoding")
	return nil, &StatusError{Path: target.Path, Code: resp.StatusCode, Header: resp.Header, Body: body}
}

// Body returns the decompressed body, and leaves the response ready to be read again.
func Body(resp *http.Response) ([]byte, error) {
	raw, err := readBounded(resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(raw))
	return decode(resp.Header, raw)
}

func decode(header http.Header, raw []byte) ([]byte, error) {
	if header.Get("Content-Encoding") != "gzip" {
		return raw, nil
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	return readBounded(unzipped)
}

func readBounded(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, maxBodyBytes+1))
	if len(body) > maxBodyBytes {
		return nil, fmt.Errorf("the answer is larger than %d MiB", maxBodyBytes>>20)
	}
	return body, err
}

// StatusError is an answer other than 200 or 304.
type StatusError struct {
	Path   string
	Code   int
	Header http.Header
	Body   []byte
}

func (e *StatusError) Error() string {
	var status struct{ Message string }
	if json.Unmarshal(e.Body, &status) != nil {
		status.Message = strings.Join(strings.Fields(string(e.Body)), " ")
	}
	return fmt.Sprintf("GET %s answered %d: %.300s", e.Path, e.Code, status.Message)
}

// Code returns the HTTP status of a *StatusError, and 0 for anything else.
func Code(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

// Missing reports whether err is a 404 or a 403.
func Missing(err error) bool {
	return Code(err) == http.StatusNotFound || Code(err) == http.StatusForbidden
}

// Map calls read for a few items at a time, and stops at the first error.
func Map[In, Out any](ctx context.Context, items []In, read func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i, item := range items {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				results[i], err = read(ctx, item)
			}
			return err
		})
	}
	return results, group.Wait()
}
