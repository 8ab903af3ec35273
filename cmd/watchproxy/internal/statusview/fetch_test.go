package statusview

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// headersOnly is a proxy that begins its answer, and never ends it.
type headersOnly struct{}

func (headersOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	body, rest := io.Pipe()
	context.AfterFunc(request.Context(), func() { _ = rest.CloseWithError(request.Context().Err()) })
	return &http.Response{StatusCode: http.StatusOK, Status: "200 OK", Body: body}, nil
}

func TestAReportThatComesTooSlowlyIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := Fetch(t.Context(), Proxy{Address: "localhost:1", Transport: headersOnly{}}, time.Second)
		if err == nil || err.Error() != "it has not answered in 1s" {
			t.Errorf("got %v", err)
		}
	})
}
