package traffic

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

type answers int

func (code answers) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(code), Body: io.NopCloser(strings.NewReader("body"))}, nil
}

func TestAWatchCountsAsOpenUntilItsBodyEnds(t *testing.T) {
	for _, c := range []struct {
		path string
		code answers
		open int
	}{
		{"/api/v1/pods?watch=1", 200, 1},
		{"/k8s/clusters/c-1/apis/apps/v1/watch/deployments", 200, 1},
		{"/api/v1/pods?watch=true", 403, 0},
		{"/api/v1/pods?watch=false", 200, 0},
		{"/api/v1/pods?labelSelector=watch", 200, 0},
		{"/api/v1/namespaces/watch/pods", 200, 0},
	} {
		var counter Counter
		request := httptest.NewRequestWithContext(For(t.Context(), Review), http.MethodGet, c.path, nil)
		response, _ := counter.Send(c.code, request)
		if counter.Watches() != c.open {
			t.Errorf("%s: %d watches are open", c.path, counter.Watches())
		}
		_, _ = io.ReadAll(response.Body)
		_ = response.Body.Close()
		got := [...]uint64{uint64(counter.Watches()), counter.Bytes(), counter.Requests(Review), counter.Requests(Own)}
		if got != [...]uint64{0, 4, 1, 0} {
			t.Errorf("%s: watches, bytes, reviews and own requests are %v", c.path, got)
		}
	}
}
