package rbac

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/settings"
)

// server has the role "view", and on a second page the binding "readers" while bound is set.
// It counts the requests for RoleBindings.
type server struct {
	mu              sync.Mutex
	bound           bool
	version, code   int
	lists, requests int
	bindings        []*io.PipeWriter
	// expired is a version from which a watch of RoleBindings gets an empty body, as behind some gateways.
	expired string
	// nextPage, if set, gives the token of each page of RoleBindings, which is then empty.
	nextPage func() string
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	query, resource := r.URL.Query(), path.Base(r.URL.Path)
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	if resource == "rolebindings" {
		s.requests++
		response.StatusCode = s.code
	}
	items, next := "", ""
	switch {
	case response.StatusCode != http.StatusOK:
		return response, nil
	case query.Has("watch") && resource == "rolebindings" && query.Get("resourceVersion") == s.expired:
		return response, nil
	case query.Has("watch"):
		body, events := io.Pipe()
		context.AfterFunc(r.Context(), func() { events.CloseWithError(r.Context().Err()) })
		if resource == "rolebindings" {
			s.bindings = append(s.bindings, events)
		}
		response.Body = body
		return response, nil
	case resource == "clusterroles":
		items = viewOf(readPods)
	case resource != "rolebindings", query.Get("limit") == "1":
	case s.nextPage != nil:
		next = s.nextPage()
	case !query.Has("continue"):
		s.lists++
		next = "more"
	case s.bound:
		items = bindingOf("view", agent)
	}
	const format = `{"kind":"List","metadata":{"resourceVersion":"%d","continue":%q},"items":[%s]}`
	response.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(format, s.version, next, items)))
	return response, nil
}

// interrupt makes a change, and ends the watches of RoleBindings after the given lines.
func (s *server) interrupt(lines string, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	for _, events := range s.bindings {
		go func() { // a watch that is to take over is not read yet
			_, _ = io.WriteString(events, lines)
			_ = events.Close()
		}()
	}
}

func withFollower(t *testing.T, s *server, test func(expect func(time.Duration, Support, int))) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPolicy()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go p.Follow(ctx, s, settings.DefaultCluster().Streams, zerolog.Nop())
		test(func(after time.Duration, want Support, lists int) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			s.mu.Lock()
			defer s.mu.Unlock()
			got := p.Support(ParseReason(reason), Attributes{Verb: "list", Resource: "pods"})
			if got != want || s.lists != lists || p.Followed() != (want == Supported || want == Contradicted) {
				t.Errorf("the support is %d after %d lists, want %d after %d", got, s.lists, want, lists)
			}
		})
	})
}

func TestAFollowerListsAgainOnlyWhenItCannotResume(t *testing.T) {
	s := &server{bound: true, version: 10, code: http.StatusOK}
	withFollower(t, s, func(expect func(time.Duration, Support, int)) {
		expect(10*time.Minute, Supported, 1) // through several silences

		s.interrupt("half a li", func() { s.code = http.StatusServiceUnavailable })
		expect(time.Minute, Outdated, 1)
		s.interrupt("", func() { s.code = http.StatusOK })
		expect(10*time.Second, Supported, 1)

		s.interrupt(`{"type":"ERROR","object":{"status":"Failure","code":410}}`+"\n", func() { s.bound = false })
		expect(time.Second, Contradicted, 2)

		s.interrupt("", func() { s.bound, s.version = true, 5 }) // as after a restore
		expect(time.Second, Supported, 3)
	})
}

func TestAnEmptyAnswerInPlaceOfA410LeadsToAListAndToFewIfThatDoesNotHelp(t *testing.T) {
	s := &server{bound: true, version: 10, code: http.StatusOK}
	withFollower(t, s, func(expect func(time.Duration, Support, int)) {
		expect(time.Minute, Supported, 1)
		s.interrupt("", func() { s.expired, s.version, s.bound = "10", 20, false })
		expect(10*time.Second, Contradicted, 2)

		s.interrupt("", func() { s.expired = "20" })
		time.Sleep(time.Hour)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lists > 60 {
			t.Errorf("there were %d lists in an hour", s.lists)
		}
	})
}

func TestAKindThatMayNotBeReadIsUnknownAndSeldomAskedFor(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusInternalServerError} {
		s := &server{bound: true, version: 10, code: code}
		withFollower(t, s, func(expect func(time.Duration, Support, int)) {
			expect(time.Hour, Unknown, 0)
			s.mu.Lock()
			if s.requests > 60 {
				t.Errorf("%d was asked for %d times in an hour", code, s.requests)
			}
			s.code = http.StatusOK
			s.mu.Unlock()
			expect(refusalPause+time.Second, Supported, 1)

			s.interrupt("", func() { s.code = http.StatusForbidden })
			expect(5*time.Second, Outdated, 1) // the server may be starting
			expect(time.Minute, Unknown, 1)
		})
	}
}

func TestPagesThatNeverEndCostFewRequestsAndAreLoggedOnce(t *testing.T) {
	pages := 0
	for fault, nextPage := range map[string]func() string{
		"go in a circle":   func() string { pages++; return fmt.Sprint(pages % 3) },
		"have nothing new": func() string { pages++; return fmt.Sprint(pages) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s, p := &server{version: 10, code: http.StatusOK, nextPage: nextPage}, NewPolicy()
			var log strings.Builder
			const seconds = 60
			ctx, stop := context.WithTimeout(t.Context(), seconds*time.Second)
			defer stop()
			p.Follow(ctx, s, settings.DefaultCluster().Streams, zerolog.New(&log))
			lines := log.String()
			if s.requests > 6*seconds || strings.Count(lines, fault) != 1 || !strings.Contains(lines, "rolebindings") {
				t.Errorf("pages that %s took %d requests, and logged %q", fault, s.requests, lines)
			}
			if got := p.Support(ParseReason(reason), Attributes{Verb: "list", Resource: "pods"}); got != Unknown {
				t.Errorf("the support is %d, although no list was whole", got)
			}
		})
	}
}
