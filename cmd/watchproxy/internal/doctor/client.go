package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"k8s.io/client-go/transport"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	maxAnswerBytes = 16 << 20
	// parallelRequests keeps a check of hundreds of kinds from looking like an attack.
	parallelRequests = 8
	// retryPause is the wait before the one retry of a 429, which a new CRD answers at first.
	retryPause = time.Second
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
		case <-time.After(retryPause):
			err = c.send(ctx, call, result)
		case <-ctx.Done():
		}
	}
	if err == nil {
		return nil
	}
	call.Cluster, call.Identity = c.cluster, c.identity
	f := &failure{Fault: diagnosis.Of(call.Attempt, err)}
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		f.code, f.message = answer.ErrStatus.Code, answer.ErrStatus.Message
	}
	return f
}

func (c client) send(ctx context.Context, call call, result any) error {
	request := kube.NewGet(ctx, call.Path, nil, call.accept+"application/json")
	request.Method, request.URL.RawQuery = cmp.Or(call.method, http.MethodGet), call.query
	if call.contentType != "" {
		request.Header.Set("Content-Type", call.contentType)
		kube.SetBody(request, call.body)
	}
	api := kube.Client{Transport: c.transport, MaxBytes: maxAnswerBytes}
	if result == nil {
		response, err := api.Do(request)
		if err == nil {
			_ = response.Body.Close()
		}
		return err
	}
	body, header, err := api.Read(request)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, result); err != nil {
		return &diagnosis.Problem{
			Kind:  diagnosis.Other,
			Cause: fmt.Sprintf("the answer, of type %q, is not that of a Kubernetes API", header.Get("Content-Type")),
			Cure:  "Check the kubeconfig's server, and any gateway or login page in front of it.",
		}
	}
	return nil
}

// as returns a client that impersonates.
func (c client) as(user string, groups []string) client {
	c.identity += fmt.Sprintf(" acting as %q", user)
	as := transport.ImpersonationConfig{UserName: user, Groups: groups}
	c.transport = transport.NewImpersonatingRoundTripper(as, c.transport)
	return c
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
