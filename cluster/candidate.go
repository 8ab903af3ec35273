package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// rank orders endpoints. Requests move only to one that ranks above the one in use.
type rank int

const (
	unchecked rank = iota
	// foreign is another cluster, or can't be shown to be this one.
	foreign
	unreachable
	// unready answers, but fails its checks or refuses them.
	unready
	ready
)

// depth is how much a check asks.
type depth int

const (
	// readinessOnly is for the endpoint in use while nothing speaks against it.
	readinessOnly depth = iota
	// readIfReady also reads from etcd, which shows which cluster this is, and finds a server that passes /readyz
	// and fails requests. A failing /readyz is reported without that delay.
	readIfReady
	// readAlways is for the others, since an endpoint that is not ready may be the last resort.
	readAlways
)

// unreadyReadTime is short, since a server that is not ready may have lost etcd.
const unreadyReadTime = 2 * time.Second

// checkResult is what one check of an endpoint found.
type checkResult struct {
	rank rank
	err  error
	// uid is that of the namespace kube-system, which tells clusters apart. It is empty if it was not read.
	uid string
	// unasked is set if the uid is missing for a reason that says nothing about the endpoint's cluster.
	unasked bool
}

// candidate is one of a cluster's endpoints.
type candidate struct {
	url, host             string
	asProxy, noCredential http.RoundTripper
	credentials           *credentials
	faults                *diagnosis.Latch
	// wake brings the next check forward, and suspect has that check read an object.
	wake    chan struct{}
	suspect atomic.Bool

	// The chooser's lock guards the rest. The uid is the last one that was read, while that still counts.
	last checkResult
	// losses is the chooser's count when the last check began.
	losses int
	// checked is closed, and replaced, at the end of each check.
	checked chan struct{}
}

func (c *candidate) checkSoon() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *candidate) check(ctx context.Context, d depth) checkResult {
	// A plugin's time is not the endpoint's. If it fails, consumers with tokens of their own still need a server.
	if _, err := c.credentials.login(ctx, c.credentials.current()); err != nil {
		found := checkBy(ctx, c.noCredential, d)
		found.unasked = true
		return found
	}
	return checkBy(ctx, c.asProxy, d)
}

func checkBy(ctx context.Context, transport http.RoundTripper, d depth) checkResult {
	readiness := askReadiness(ctx, transport)
	switch code := kube.Code(readiness); {
	case readiness == nil, code == http.StatusNotFound:
		readiness = nil
	case code == http.StatusForbidden, code == http.StatusTooManyRequests: // the read decides
	case errors.Is(readiness, errSilent), code > http.StatusNotImplemented, code == 0 && !isNotReady(readiness):
		return checkResult{rank: unreachable, err: readiness}
	case d == readAlways && isNotReady(readiness):
		uid, _ := readClusterUID(ctx, transport, unreadyReadTime) // the endpoint's fault is known already
		return checkResult{rank: unready, err: readiness, uid: uid}
	default:
		return checkResult{rank: unready, err: readiness}
	}
	if d == readinessOnly {
		return checkResult{rank: ready}
	}

	uid, err := readClusterUID(ctx, transport, answerTime)
	isBusy := kube.Code(err) == http.StatusTooManyRequests
	switch {
	case err == nil:
		return checkResult{rank: ready, uid: uid}
	case kube.IsTransient(err) && !isBusy:
		return checkResult{rank: unready, err: err}
	case readiness != nil: // a starting server refuses everything
		return checkResult{rank: unready, err: readiness}
	default:
		return checkResult{rank: ready, unasked: isBusy}
	}
}

// readClusterUID lists kube-system, since the proxy needs that verb anyway, and gets it if only that is allowed.
func readClusterUID(ctx context.Context, transport http.RoundTripper, limit time.Duration) (string, error) {
	const path = "/api/v1/namespaces"
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	client := kube.Client{Transport: transport, MaxBytes: maxProbeBytes}
	byName := url.Values{"fieldSelector": {"metadata.name=" + metav1.NamespaceSystem}}
	list, err := kube.JSON[metav1.PartialObjectMetadataList](
		client, kube.NewGet(ctx, path, byName, "application/json"))
	if kube.Code(err) == http.StatusForbidden {
		namespace, err := kube.JSON[metav1.PartialObjectMetadata](
			client, kube.NewGet(ctx, path+"/"+metav1.NamespaceSystem, nil, "application/json"))
		return string(namespace.UID), err
	}
	if err != nil || len(list.Items) != 1 {
		return "", err
	}
	return string(list.Items[0].UID), nil
}
