package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	readinessPath = "/readyz"
	// answerTime is how long a check waits. The server's own check of etcd gives up after 2 s, and may run twice.
	answerTime = 8 * time.Second
	// maxFailedChecks bounds a message and a metric's labels. A starting server fails a dozen.
	maxFailedChecks = 8

	// These stand in for the name of a check where the server gives none.
	unnamedCheck = "readyz"
	noAnswer     = "no-answer"
)

var failedCheck = regexp.MustCompile(`(?m)^\[-\]([\w./-]{1,100}) failed`)

// notReady is a server that is there, and can't be relied on.
type notReady struct {
	checks []string
	*diagnosis.Problem
}

func (e *notReady) Unwrap() error { return e.Problem }

func isNotReady(err error) bool {
	_, is := errors.AsType[*notReady](err)
	return is
}

var errSilent = &notReady{[]string{noAnswer}, &diagnosis.Problem{
	Kind:  diagnosis.Timeout,
	Cause: fmt.Sprintf("the server did not answer in time (a health check has waited %s)", answerTime),
	Cure:  "Check the API server and etcd, and the firewalls, VPN and load balancers on the way.",
}}

// askReadiness returns nil if /readyz passes, and a *notReady if it fails or stays silent.
// Any other error says nothing about readiness.
func askReadiness(ctx context.Context, transport http.RoundTripper) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	response, err := transport.RoundTrip(kube.NewGet(ctx, readinessPath, nil, "*/*"))
	switch {
	case err != nil && ctx.Err() != nil:
		return errSilent
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK && response.StatusCode != http.StatusInternalServerError:
		return diagnosis.FromResponse(response)
	}
	defer func() { _ = response.Body.Close() }()
	report, _ := io.ReadAll(io.LimitReader(response.Body, maxProbeBytes)) // the status is the verdict
	if response.StatusCode == http.StatusOK {
		return nil
	}
	return failureOf(string(report))
}

func failureOf(report string) *notReady {
	var checks []string
	seen := map[string]bool{}
	for _, match := range failedCheck.FindAllStringSubmatch(report, maxFailedChecks) {
		if name := match[1]; !seen[name] {
			checks, seen[name] = append(checks, name), true
		}
	}
	problem := &diagnosis.Problem{
		Kind:  diagnosis.Unavailable,
		Cause: "the server is not ready: its /readyz fails",
		Cure:  "If this lasts, read the API server's log, and `kubectl get --raw '/readyz?verbose'`.",
	}
	if checks == nil {
		return &notReady{[]string{unnamedCheck}, problem}
	}
	problem.Cause += " at " + strings.Join(checks, ", ")
	if seen["etcd"] || seen["etcd-readiness"] {
		problem.Cure = "Check that etcd runs and has a quorum, and that the API server can reach it."
	}
	return &notReady{checks, problem}
}
