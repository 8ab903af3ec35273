package forward

import (
	"net/http"
	"testing"
)

func TestARedirectStaysWithinItsCluster(t *testing.T) {
	f := Request{Root: "/k8s/clusters/a", Server: "https://gateway.test/base/"}
	f.Inspect = func(*http.Response) error { return nil }
	for location, want := range map[string]string{
		"/base/api/x/":         "/k8s/clusters/a/api/x/",
		"/api/x/":              "/k8s/clusters/a/api/x/",
		"relative":             "relative",
		"//other.test/x":       "//other.test/x",
		"https://other.test/x": "https://other.test/x",
	} {
		response := &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {location}}}
		if err := f.modify(t.Context(), response); err != nil || response.Header.Get("Location") != want {
			t.Errorf("%s became %s, want %s (%v)", location, response.Header.Get("Location"), want, err)
		}
	}
}
