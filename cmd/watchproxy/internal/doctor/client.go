package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const (
	maxAnswerBytes = 16 << 20
	// parallelRequests keeps a check of hundreds of kinds from looking like an attack.
	parallelRequests = 8
	// patience is the wait before the one retry of a 429, which a new CRD answers at first.
	patience = time.Second
)

// client asks one cluster as one identity.
type client struct {
	cluster, identity string
	transport         http.RoundTripper
	timeout           time.Duration
}

// call is one request. Its Attempt gives the path.
type call struct {
	diagnosis.Attempt
	method, query, accept, contentType string
	body                               []byte
}

func get(path string) call { return call{Attempt: diagnosis.Attempt{Verb: "get", Path: path}} }

// failure is a fault, with the cluster's answer if there was one.
type failure struct {
	*diagnosis.Fault
	code    int32
	message string
}

// do decodes the answer into result. With a nil result it stops at the headers.
func (c client) do(ctx context.Context, call call, result any) *failure {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := c.send(ctx, call, result)
	if apierrors.IsTooManyRequests(err) {
		select {
		case <-time.After(patience):
			err = c.send(ctx, call, result)
		case <-ctx.Done():
		}
	}
	if err == nil {
		return nil
	}
	call.Cluster, call.Identity = c.cluster, c.identity
	f := &failure{Fault: diagnosis.Of(call.Attempt, err)}
	if answer, ok := err.(*apierrors.StatusError); ok { //nolint:errorlint // send does not wrap it
		f.code, f.message = answer.ErrStatus.Code, answer.ErrStatus.Message
	}
	return f
}

func (c client) send(ctx context.Context, call call, result any) error {
	req, err := http.NewRequestWithContext(ctx, call.method, "", bytes.NewReader(call.body))
	if err != nil {
		return err
	}
	req.URL.Path, req.URL.RawQuery = call.Path, call.query
	req.Header.Set("Accept", call.accept+"application/json")
	if call.contentType != "" {
		req.Header.Set("Content-Type", call.contentType)
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return diagnosis.FromResponse(resp)
	}
	defer func() { _ = resp.Body.Close() }()
	if result == nil {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err == nil && json.Unmarshal(body, result) != nil {
		return &diagnosis.Problem{
			Kind:  diagnosis.Other,
			Cause: fmt.Sprintf("the answer, of type %q, is not that of a Kubernetes API", resp.Header.Get("Content-Type")),
			Cure:  "Check the kubeconfig's server, and any gateway or login page in front of it.",
		}
	}
	return err
}

// as returns a client that impersonates.
func (c client) as(user string, groups []string) client {
	c.identity += fmt.Sprintf(" acting as %q", user)
	c.transport = impersonator{c.transport, user, groups}
	return c
}

type impersonator struct {
	next   http.RoundTripper
	user   string
	groups []string
}

func (i impersonator) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header["Impersonate-User"], req.Header["Impersonate-Group"] = []string{i.user}, i.groups
	return i.next.RoundTrip(req)
}

// each maps items to results, a few at a time.
func each[Item, Result any](items []Item, do func(Item) Result) []Result {
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for i, item := range items {
		group.Go(func() error {
			results[i] = do(item)
			return nil
		})
	}
	_ = group.Wait()
	return results
}
