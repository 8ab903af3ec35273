package doctor

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

type noShim struct{}

func (noShim) Wrap(next http.RoundTripper) http.RoundTripper { return next }
func (noShim) Report() []status.Shim                         { return nil }

func examine(t *testing.T, token string, handler http.HandlerFunc) (Report, string) {
	server := httptest.NewServer(handler)
	defer server.Close()
	report := Run(t.Context(), []fleet.Entry{{Name: "leaf", Config: &rest.Config{Host: server.URL, BearerToken: token}}}, Options{
		Timeout:  time.Minute,
		Settings: func(string) settings.Cluster { return settings.DefaultCluster() },
		NewShim:  func(*cluster.Cluster, settings.Cluster) Shim { return noShim{} },
	})
	var text strings.Builder
	if err := report.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return report, text.String()
}

func TestALoginPageIsNotTakenForACluster(t *testing.T) {
	report, text := examine(t, "token", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>Sign in</html>") })
	if report.OK || !strings.Contains(text, "not that of a Kubernetes API") {
		t.Errorf("got:\n%s", text)
	}
}

func TestNoCredentialIsANoteAndAServersTextCannotSteerTheTerminal(t *testing.T) {
	report, text := examine(t, "", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"gitVersion":"\u001b[2J"}`) })
	if !report.OK || !strings.Contains(text, "has no credential") || strings.Contains(text, "\x1b") {
		t.Errorf("got %q", text)
	}
}

func TestAFaultOfTheWholeClusterIsReportedOnce(t *testing.T) {
	report, text := examine(t, "token", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/version", "/apis":
			fmt.Fprint(w, "{}")
		case "/api/v1":
			fmt.Fprint(w, `{"resources":[{"name":"pods","verbs":["watch"]},{"name":"nodes","verbs":["watch"]},{"name":"events","verbs":["watch"]}]}`)
		default:
			panic(http.ErrAbortHandler)
		}
	})
	if report.OK || strings.Count(text, "FAULT") != 1 || !strings.Contains(text, "the same goes for 2 more") || strings.Contains(text, "--hide") {
		t.Errorf("got:\n%s", text)
	}
}

func (noShim) CheckNames(context.Context, map[string]settings.View) (map[string]error, error) {
	return nil, nil
}
