// Package upstream sends the shim's own reads to a cluster, through package kube and under a kcp prefix.
package upstream

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"golang.org/x/sync/errgroup"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// The forms that can be asked for.
const (
	JSON     = "application/json"
	Metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + JSON
)

const (
	// maxBodyBytes leaves room for the list of a few thousand CRDs.
	maxBodyBytes = 256 << 20
	// maxSmallBytes bounds a 401, and what a probe reads in order to keep its connection.
	maxSmallBytes = 64 << 10
	concurrency   = 8
)

// Client reads under one kcp prefix, with one credential.
type Client struct {
	Transport http.RoundTripper
	// Prefix is escaped.
	Prefix string
}

// Get decodes the answer to a path, which may have a query.
func Get[T any](ctx context.Context, c Client, path, accept string) (value T, err error) {
	request, err := c.newRequest(ctx, path, accept)
	if err != nil {
		return value, err
	}
	body, _, err := c.api().Read(request)
	if err == nil {
		err = json.Unmarshal(body, &value) // callers tell JSON of another shape from none, by this error
	}
	return value, explain(request, err)
}

// Probe finds out whether a path is served, and returns its ETag, if any.
// It is a conditional GET, because RBAC grants "get" and not "head".
func (c Client) Probe(ctx context.Context, path, accept string) (etag string, err error) {
	request, err := c.newRequest(ctx, path, accept)
	if err != nil {
		return "", err
	}
	request.Header.Set("If-None-Match", "*")
	resp, err := c.api().Do(request)
	if err != nil {
		return "", explain(request, err)
	}
	_, _ = io.CopyN(io.Discard, resp.Body, maxSmallBytes)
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

func (c Client) api() kube.Client {
	return kube.Client{Transport: keepUnauthorized{c.Transport}, MaxBytes: maxBodyBytes}
}

func (c Client) newRequest(ctx context.Context, path, accept string) (*http.Request, error) {
	target, err := url.ParseRequestURI(c.Prefix + path)
	if err != nil {
		return nil, err
	}
	request := kube.NewGet(ctx, "", nil, accept)
	request.URL = target // a prefix may have escapes
	request.Header.Set("User-Agent", "watchproxy-shim")
	return request, nil
}

// explain names the path, since one answer of the shim may rest on many reads.
func explain(request *http.Request, err error) error {
	if code := kube.Code(err); code != 0 {
		return fmt.Errorf("GET %s answered %d: %.300w", request.URL.Path, code, err)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", request.URL.Path, err)
	}
	return nil
}

// Body returns the decompressed body, and leaves the response ready to be read again.
func Body(resp *http.Response) ([]byte, error) {
	bounded := kube.Client{MaxBytes: maxBodyBytes}
	raw, err := bounded.ReadBody(nil, resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(raw))
	return bounded.ReadBody(resp.Header, bytes.NewReader(raw))
}

// Unauthorized is a 401 as the cluster sent it, less any compression. A consumer gets that unchanged,
// since its headers may say how to log in.
type Unauthorized struct {
	Header http.Header
	Body   []byte
	status error
}

func (u *Unauthorized) Error() string { return u.status.Error() }
func (u *Unauthorized) Unwrap() error { return u.status }

// keepUnauthorized turns a 401 into an *Unauthorized, before the client reduces it to a Status.
type keepUnauthorized struct{ next http.RoundTripper }

func (k keepUnauthorized) RoundTrip(request *http.Request) (*http.Response, error) {
	resp, err := k.next.RoundTrip(request)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	// It is a 401 even if its body can't be read.
	body, _ := kube.Client{MaxBytes: maxSmallBytes}.ReadBody(resp.Header, resp.Body)
	_ = resp.Body.Close()
	resp.Header.Del("Content-Encoding")
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return nil, &Unauthorized{Header: resp.Header, Body: body, status: diagnosis.FromResponse(resp)}
}

// Missing reports whether err is a 404 or a 403.
func Missing(err error) bool {
	code := kube.Code(err)
	return code == http.StatusNotFound || code == http.StatusForbidden
}

// Map calls read for a few items at a time, and stops at the first error.
func Map[In, Out any](ctx context.Context, items []In, read func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i, item := range items {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				results[i], err = read(ctx, item)
			}
			return err
		})
	}
	return results, group.Wait()
}
