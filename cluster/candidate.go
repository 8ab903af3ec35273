package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

// fitness orders endpoints. Requests move only to one that is fitter than the one in use.
type fitness int

const (
	unchecked fitness = iota
	// foreign is another cluster, or can't be shown to be this one.
	foreign
	unreachable
	// unready answers, but fails its checks or refuses them.
	unready
	ready
)

// finding is the outcome of one check of an endpoint.
type finding struct {
	fitness fitness
	err     error
	// uid is that of the namespace kube-system, which tells clusters apart. It is empty if it was not read.
	uid string
}

// candidate is one of a cluster's endpoints.
type candidate struct {
	url                   string
	asProxy, noCredential http.RoundTripper
	credentials           *credentials
	faults                *diagnosis.Latch
	// wake brings the next check forward, and suspect has that check read an object.
	wake    chan struct{}
	suspect atomic.Bool

	// The chooser's lock guards the rest. The uid is the last one that was read.
	last finding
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

// check asks /readyz. A thorough check also reads from etcd, which shows which cluster this is,
// and finds a server that passes /readyz and fails requests.
func (c *candidate) check(ctx context.Context, thorough bool) finding {
	// A plugin's time is not the endpoint's. If it fails, consumers with tokens of their own still need a server.
	transport := c.asProxy
	if _, err := c.credentials.login(ctx, c.credentials.current()); err != nil {
		transport = c.noCredential
	}
	readiness := askReadiness(ctx, transport)
	switch code := kubeclient.Code(readiness); {
	case readiness == nil, code == http.StatusNotFound:
		readiness = nil
	case code == http.StatusForbidden, code == http.StatusTooManyRequests: // the read decides
	case errors.Is(readiness, errSilent), code > http.StatusNotImplemented, code == 0 && !isNotReady(readiness):
		return finding{fitness: unreachable, err: readiness}
	default:
		return finding{fitness: unready, err: readiness}
	}
	if !thorough {
		return finding{fitness: ready}
	}

	uid, err := readClusterUID(ctx, transport)
	switch {
	case err == nil:
		return finding{fitness: ready, uid: uid}
	case kubeclient.IsTransient(err) && kubeclient.Code(err) != http.StatusTooManyRequests:
		return finding{fitness: unready, err: err}
	case readiness != nil: // a starting server refuses everything
		return finding{fitness: unready, err: readiness}
	default:
		return finding{fitness: ready}
	}
}

// readClusterUID lists kube-system, since the proxy needs that verb anyway, and gets it if only that is allowed.
func readClusterUID(ctx context.Context, transport http.RoundTripper) (string, error) {
	const path = "/api/v1/namespaces"
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	client := kubeclient.Client{Transport: transport, MaxBytes: maxProbeBytes}
	byName := url.Values{"fieldSelector": {"metadata.name=" + metav1.NamespaceSystem}}
	list, err := kubeclient.JSON[metav1.PartialObjectMetadataList](
		client, kubeclient.NewGet(ctx, path, byName, "application/json"))
	if kubeclient.Code(err) == http.StatusForbidden {
		namespace, err := kubeclient.JSON[metav1.PartialObjectMetadata](
			client, kubeclient.NewGet(ctx, path+"/"+metav1.NamespaceSystem, nil, "application/json"))
		return string(namespace.UID), err
	}
	if err != nil || len(list.Items) != 1 {
		return "", err
	}
	return string(list.Items[0].UID), nil
}
