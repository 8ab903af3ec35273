package session

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func describe(f fact, shown bool) string {
	switch {
	case !shown:
		return "nothing"
	case f.unknownUntil.After(time.Now()):
		return "may yet happen"
	case !f.isKnown():
		return "unversioned"
	case f.suspect:
		return "suspect " + f.name
	case !f.exists:
		return "some past version of " + f.name
	default:
		return "version of " + f.name
	}
}

// The comparison with a real server covers the answers that it gives. These are the ones that it doesn't.
func TestAnAnswerThatIsInDoubtNeverPassesForAVersion(t *testing.T) {
	const (
		path  = "/api/v1/namespaces/home/pods"
		whole = `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"a","resourceVersion":"7"}}`
	)
	for _, c := range []struct {
		request string
		code    int
		body    string
		want    string
	}{
		{"PUT " + path + "/a", 200, whole, "version of a"},
		{"PUT " + path + "/a", 200, whole[:40], "unversioned"},
		{"PUT " + path + "/a", 200, strings.Replace(whole, `"7"`, `"opaque"`, 1), "unversioned"},
		{"PUT " + path + "/a", 200, strings.Repeat(" ", maxObjectBytes) + whole, "unversioned"},
		{"PUT " + path + "/a", 200, `{"kind":"Table","apiVersion":"meta.k8s.io/v1","rows":[{}]}`, "unversioned"},
		{"PUT " + path + "/a/novel", 200, whole, "unversioned"},
		{"PUT /clusters/root" + path + "/a", 200, whole, "unversioned"},
		{"PUT " + path + "/a", 0, "", "may yet happen"},
		{"PUT " + path + "/a", 500, "", "may yet happen"},
		{"PUT " + path + "/a", 403, "", "nothing"},
		{"PUT " + path + "/a?dryRun=All", 200, whole, "nothing"},
		{"DELETE " + path + "/a", 200, whole, "suspect a"},
		{"DELETE " + path + "/a", 200, "rubbish", "unversioned"},
		{"DELETE " + path, 403, "", "unversioned"},
		{"GET " + path + "/a", 200, whole, "version of a"},
		{"GET " + path + "/a?resourceVersion=0", 200, whole, "some past version of a"},
		{"GET " + path + "/a", 0, "", "nothing"},
		{"GET " + path + "/a/log", 200, "text", "nothing"},
		{"GET " + path + "?watch=1", 200, whole, "nothing"},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		var response *http.Response
		if c.code != 0 {
			response = &http.Response{
				StatusCode: c.code, Header: http.Header{"Content-Type": {"application/json"}},
				Body: io.NopCloser(strings.NewReader(c.body)),
			}
		}
		got := "nothing"
		if x, matters := newForwarded(httptest.NewRequest(method, target, nil)); matters {
			got = describe(x.shows(response))
		}
		if got != c.want {
			t.Errorf("%s answered %d %.80q shows %s, want %s", c.request, c.code, c.body, got, c.want)
		}
		if response != nil && iotest.TestReader(response.Body, []byte(c.body)) != nil {
			t.Errorf("%s: the consumer no longer gets the body", c.request)
		}
	}
}
