package secrets

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fakeHome answers for one namespace's Secrets.
type fakeHome struct {
	mu    sync.Mutex
	code  int
	list  string
	watch *io.PipeWriter
}

func (h *fakeHome) RoundTrip(r *http.Request) (*http.Response, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	response := &http.Response{StatusCode: h.code, Header: http.Header{"Content-Type": {"application/json"}}, Request: r}
	response.Body = io.NopCloser(strings.NewReader(h.list))
	if r.URL.Query().Has("watch") && h.code == http.StatusOK {
		body, events := io.Pipe()
		context.AfterFunc(r.Context(), func() { events.CloseWithError(r.Context().Err()) })
		response.Body, h.watch = body, events
	}
	return response, nil
}

func (h *fakeHome) answer(code int, list string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.code, h.list = code, list
}

func (h *fakeHome) send(eventType, object string) {
	h.mu.Lock()
	events := h.watch
	h.mu.Unlock()
	_, _ = fmt.Fprintf(events, `{"type":%q,"object":%s}`, eventType, object)
}

func (h *fakeHome) endWatch() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.watch.Close()
}

func secretNamed(name string) string {
	const server = "aHR0cHM6Ly9hLnRlc3Q=" // https://a.test
	const labels = `{"argocd.argoproj.io/secret-type":"cluster"}`
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"11","labels":%s},"data":{"server":%q}}`, name, labels, server)
}

func listOf(version int, items ...string) string {
	return fmt.Sprintf(`{"kind":"SecretList","metadata":{"resourceVersion":"%d"},"items":[%s]}`, version, strings.Join(items, ","))
}

func TestOnlyAnEventOrAGoodListChangesTheClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := &fakeHome{code: http.StatusOK, list: listOf(10, secretNamed("a"), secretNamed("in-cluster"))}
		source := New(home, []string{"argocd", "argocd"}, Policy{})
		go source.Run(t.Context())
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			entries, err := source.Load()
			var got []string
			for _, e := range entries {
				got = append(got, e.Name)
			}
			if err != nil {
				got = append(got, "!")
			}
			if strings.Join(got, " ") != want {
				t.Fatalf("got %q (%v), want %q", got, err, want)
			}
		}
		expect(0, "a")
		home.send("ADDED", secretNamed("b"))
		home.send("DELETED", secretNamed("a"))
		expect(0, "b")

		home.answer(http.StatusForbidden, listOf(10))
		home.send("ERROR", `{"kind":"Status","metadata":{},"code":410}`)
		expect(time.Hour, "b !")
		home.answer(http.StatusOK, "{}")
		expect(time.Hour, "b !")
		home.answer(http.StatusOK, listOf(20, secretNamed("c")))
		expect(maxBackoff, "c")

		home.answer(http.StatusOK, listOf(15, secretNamed("d"))) // a restore, of which the watch says nothing
		expect(silenceTimeout+maxBackoff, "d")

		home.answer(http.StatusOK, listOf(16, secretNamed("restored")))
		home.send("BOOKMARK", `{"metadata":{"resourceVersion":"16"}}`)
		home.endWatch()
		expect(maxBackoff, "d") // a watch that was in step is resumed, with no list
		home.answer(http.StatusOK, listOf(12, secretNamed("restored")))
		home.endWatch()
		expect(maxBackoff, "restored")

		home.answer(http.StatusOK, listOf(14, secretNamed("e")))
		home.send("ADDED", `{"metadata":{"name":"e","resourceVersion":"13"},"data":7}`)
		expect(maxBackoff, "e") // an event that can't be read is not passed over
	})
}
