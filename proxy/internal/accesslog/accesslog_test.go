package accesslog

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
)

func TestRecordsComeInOrderWhenTheNameComesLastAndHaveNoQuery(t *testing.T) {
	const pods = "/api/v1/namespaces/web/pods"
	for _, c := range []struct {
		uri   string
		code  int
		cause string
		want  string
	}{
		{pods + "?watch=1&fieldSelector=metadata.name%3Da,b%3Dhidden", 200, "timeout",
			"request a, ResponseStarted a, watch ended a, ResponseComplete a, "},
		{pods + "?watch=1&fieldSelector=metadata.name!%3Dhidden", 403, "upstream", "request , ResponseComplete , "},
		{pods + "/a/exec?command=hidden", 101, "", "request a, ResponseStarted a, request ended a, ResponseComplete a, "},
		{pods + "?fieldSelector=metadata.name%3Da%0A%22b", 200, "", "request a\n\"b, ResponseComplete a\n\"b, "},
	} {
		var out strings.Builder
		request := httptest.NewRequest(http.MethodGet, c.uri, nil)
		plan := classify.Request(request, request.URL.Path,
			classify.Cluster{Rules: read.Rules{Settings: new(settings.DefaultCluster())}, MaxSelectorBytes: 1000})
		trail := Log{Lines: new(zerolog.New(&out)), Audit: NewAudit(&out)}.Begin(
			&Request{HTTP: request, Path: request.URL.Path, Plan: &plan, Outcome: answer.Outcome{Code: c.code}})
		trail.End(End{Cause: c.cause})
		if out.Len() > 0 {
			t.Errorf("%s was recorded with no user", c.uri)
		}
		trail.Identify(identity.User{Name: "alice"})

		got := ""
		for text := range strings.Lines(out.String()) {
			var record struct {
				Message, Stage, Name string
				ObjectRef            struct{ Name string }
			}
			if err := json.Unmarshal([]byte(text), &record); err != nil || strings.Contains(text, "hidden") {
				t.Errorf("%v: %s", err, text)
			}
			got += fmt.Sprint(record.Message, record.Stage, " ", record.Name, record.ObjectRef.Name, ", ")
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.uri, got, c.want)
		}
	}
}
