package proxy

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	// ownWarningsAge is how long the Warnings about the proxy's credential are taken to stay the same.
	ownWarningsAge = 10 * time.Second
	// ownWarningsTimeout bounds what learning them adds to a request.
	ownWarningsTimeout = 2 * time.Second
)

// numbers are ignored when Warnings are compared, since one may count down to a token's expiry.
var numbers = regexp.MustCompile(`[0-9]+`)

// ownWarningFilter is a transport on the proxy's credential that takes out the Warnings about that credential,
// such as the one for a legacy service account token. They would mislead a consumer about its own.
// A Warning doesn't say what it is about, but one that also comes with /version is not about the request.
type ownWarningFilter struct {
	next http.RoundTripper
	// found is told of a Warning whenever it wasn't there the last time.
	found func(warning string)

	mu      sync.Mutex
	own     []string
	learned time.Time
}

func (f *ownWarningFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil || len(response.Header["Warning"]) == 0 {
		return response, err
	}
	own := f.ownWarnings(request.Context())
	response.Header["Warning"] = slices.DeleteFunc(response.Header["Warning"], func(warning string) bool {
		return slices.Contains(own, numbers.ReplaceAllString(warning, ""))
	})
	return response, nil
}

// ownWarnings asks the cluster again if it is time to. Requests that wait meanwhile share the answer.
func (f *ownWarningFilter) ownWarnings(ctx context.Context) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.learned) < ownWarningsAge {
		return f.own
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ownWarningsTimeout)
	defer cancel()
	response, err := f.next.RoundTrip(kube.NewGet(ctx, "/version", nil, "application/json"))
	f.learned = time.Now()
	if err != nil {
		return f.own
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError {
		return f.own
	}
	var own []string
	for _, warning := range response.Header["Warning"] {
		general := numbers.ReplaceAllString(warning, "")
		if !slices.Contains(f.own, general) {
			f.found(warning)
		}
		own = append(own, general)
	}
	f.own = own
	return own
}
