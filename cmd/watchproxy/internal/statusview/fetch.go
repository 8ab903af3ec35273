package statusview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/watchproxy/watchproxy/status"
)

// maxFetches keeps a sidecar on every node from opening all its port-forwards at once.
const maxFetches = 32

// Proxy is where a report can be asked for.
type Proxy struct {
	// Name is that of a replica.
	Name string
	// Address is the admin address, as Transport reaches it.
	Address   string
	Transport http.RoundTripper
	// Err is set for a replica that is known not to run.
	Err error
}

// Fetch asks a proxy for its report.
func Fetch(ctx context.Context, proxy Proxy, timeout time.Duration) (report status.Report, err error) {
	if proxy.Err != nil {
		return report, proxy.Err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it has not answered in %v", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+proxy.Address+"/status", nil)
	if err != nil {
		return report, err
	}
	response, err := (&http.Client{Transport: proxy.Transport}).Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return report, urlErr.Err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&report) != nil || report.Started.IsZero() {
		if ctx.Err() != nil {
			return report, context.Cause(ctx)
		}
		return report, fmt.Errorf("%s answered %s with no status report", request.URL, response.Status)
	}
	_, _ = io.Copy(io.Discard, response.Body) // so that the next fetch can use the same port-forward
	return report, nil
}

// FetchAll adds up the reports of replicas, of which there is at least one. It fails only if none answers.
func FetchAll(ctx context.Context, proxies []Proxy, timeout time.Duration) (status.Report, error) {
	replicas := make([]status.Replica, len(proxies))
	var fetches errgroup.Group
	fetches.SetLimit(maxFetches)
	for i, proxy := range proxies {
		fetches.Go(func() error {
			replicas[i].Name = proxy.Name
			if report, err := Fetch(ctx, proxy, timeout); err != nil {
				replicas[i].Error = err.Error()
			} else {
				report.Summary = nil // the sum gets one
				replicas[i].Report = &report
			}
			return nil
		})
	}
	_ = fetches.Wait() // each has kept its error
	if len(answering(replicas)) == 0 {
		return status.Report{}, errors.New(firstFew(Silent(replicas)))
	}
	return merge(replicas), nil
}

func answering(replicas []status.Replica) []status.Replica {
	return keep(replicas, func(r status.Replica) bool { return r.Report != nil })
}

// Silent names each replica that gave no report, with the cause.
func Silent(replicas []status.Replica) (lines []string) {
	for _, r := range replicas {
		if r.Report == nil {
			lines = append(lines, fmt.Sprintf("replica %s doesn't answer: %s", r.Name, printable(strings.TrimSpace(r.Error))))
		}
	}
	return lines
}
