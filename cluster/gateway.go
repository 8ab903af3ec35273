package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// gatewayCheck tells a gateway's own answer from the API server's, at one endpoint. A gateway that has lost its cluster
// may give any status, and its 404 would be taken for a deletion.
//
// An API server marks all that it sends with an Audit-Id. But a gateway may also refuse some paths, or some callers,
// of a cluster that it still reaches. So an answer with no mark is an outage only if the same now comes for a path
// that used to be answered with one.
type gatewayCheck struct {
	asProxy http.RoundTripper
	// marked is probePath or readinessPath, once the server has answered that with its mark.
	marked atomic.Pointer[string]

	// mu is held while that path is asked. code is what it got from a gateway at that time, or zero.
	mu    sync.Mutex
	asked time.Time
	code  int
}

// gatewayTransport fails the requests that a gateway answers in the place of a server which it has lost.
type gatewayTransport struct {
	gateway *gatewayCheck
	next    http.RoundTripper
}

func (t gatewayTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	began := time.Now()
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	marked := t.gateway.marked.Load()
	switch path := request.URL.Path; {
	case response.Header.Get("Audit-Id") != "":
		if marked == nil && path == readinessPath || path == probePath && (marked == nil || *marked != path) {
			t.gateway.marked.Store(&path)
		}
	case marked != nil && mayBeGateways(response) && t.gateway.codeSince(request.Context(), *marked, began) == response.StatusCode:
		_ = response.Body.Close()
		return nil, fmt.Errorf("a gateway answers %q in the API server's place, for %s too", response.Status, *marked)
	}
	return response, nil
}

// mayBeGateways leaves out a Status, and the codes that are taken for what they are, whoever gives them.
func mayBeGateways(response *http.Response) bool {
	switch code := response.StatusCode; {
	case response.Header.Get("Audit-Id") != "",
		code == http.StatusUnauthorized, code == http.StatusTooManyRequests, code > http.StatusNotImplemented:
		return false
	case code < http.StatusMultipleChoices, code == http.StatusNotModified:
		return strings.HasPrefix(response.Header.Get("Content-Type"), "text/html")
	default:
		return !isStatus(response)
	}
}

// isStatus leaves the body to be read.
func isStatus(response *http.Response) bool {
	if _, err := wire.EncodingOf(response.Header.Get("Content-Type")); err != nil {
		return false
	}
	var status metav1.Status
	body, err := kube.Peek(response, maxProbeBytes)
	return err == nil && wire.Unmarshal(body, &status) == nil && status.Kind == "Status"
}

// codeSince returns the status that a gateway gives for a path, or zero. Requests that began together share one answer.
func (g *gatewayCheck) codeSince(ctx context.Context, path string, since time.Time) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.asked.After(since) || g.code != 0 && time.Since(g.asked) < probeSpacing {
		return g.code
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readinessTimeout)
	defer cancel()
	g.code = 0
	if response, err := g.asProxy.RoundTrip(kube.NewGet(ctx, path, nil, "*/*")); err == nil {
		if mayBeGateways(response) {
			g.code = response.StatusCode
		}
		_ = response.Body.Close()
	}
	g.asked = time.Now()
	return g.code
}
