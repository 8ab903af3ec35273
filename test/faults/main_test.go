// Package faults_test breaks the way between the proxy and a real API server, and the server
// itself, and checks that each consumer converges on the cluster's state or is told.
package faults_test

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so the number of cores is no limit for them. The command line still wins.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	os.Exit(bed.RunTests(m))
}

func expect[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// throughout repeats a check for as long as a fault has to last.
func throughout(t *testing.T, length time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(length); time.Now().Before(end); bed.Sleep(t.Context(), 200*time.Millisecond) {
		bed.Check(t, check())
	}
}

func waitAtLeast(t *testing.T, what string, least int, count func() int) {
	t.Helper()
	bed.WaitFor(t, what, least, func() int { return min(count(), least) })
}

// expectError waits for a watch to end with an ERROR event of that code, and returns the changes before it.
func expectError(t *testing.T, w *bed.Watch, code int, words ...string) []bed.Event {
	t.Helper()
	events, err := w.Rest()
	bed.Check(t, err)
	if len(events) == 0 || events[len(events)-1].Code() != code {
		t.Fatalf("the watch ended with %v, want an ERROR with code %d", events[max(0, len(events)-5):], code)
	}
	for _, word := range words {
		if last := events[len(events)-1]; !strings.Contains(last.String(), word) {
			t.Errorf("%v lacks %q", last, word)
		}
	}
	return changes(events[:len(events)-1])
}

// expectCleanEnd waits for a watch to end, and returns the outline of all but its bookmarks.
func expectCleanEnd(t *testing.T, w *bed.Watch) string {
	t.Helper()
	events, err := w.Rest()
	bed.Check(t, err)
	return outline(changes(events))
}

func changes(events []bed.Event) (kept []bed.Event) {
	for _, event := range events {
		if event.Type != bed.Bookmark {
			kept = append(kept, event)
		}
	}
	return kept
}

// outline is like "ADDED a, DELETED b".
func outline(events []bed.Event) string {
	parts := make([]string, len(events))
	for i, event := range events {
		if parts[i] = strings.TrimSpace(event.Type + " " + event.Object.Name); event.Type == bed.Error {
			parts[i] = event.String()
		}
	}
	return strings.Join(parts, ", ")
}

func named(name string) func(bed.Event) bool {
	return func(event bed.Event) bool { return event.Object.Name == name }
}

// unavailable returns nil for a 503 that says when to come back.
func unavailable(response *bed.Response) error {
	if response.Code != http.StatusServiceUnavailable || response.Header.Get("Retry-After") == "" {
		return errors.Join(fmt.Errorf("got %d with Retry-After %q from %s (%s), want 503 with one",
			response.Code, response.Header.Get("Retry-After"), response.Source(), response.Reason()), response.Err())
	}
	return nil
}

// ask returns the answer to a GET, of any status. Of a watch it returns the head.
func ask(t *testing.T, client *bed.Client, path string) *bed.Response {
	t.Helper()
	if !strings.Contains(path, "watch=") {
		return client.Do(http.MethodGet, path, nil)
	}
	w, err := client.TryWatch(path)
	bed.Check(t, err)
	w.Close()
	return w.Response
}
