package answer

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
)

func TestAnAnswerIsReportedOnceWithItsLabelsAndFinalCode(t *testing.T) {
	var reported []Outcome
	w := NewWriter(httptest.NewRecorder(), Options{
		StallTimeout: time.Hour, OnHeader: func(o Outcome) { reported = append(reported, o) },
	})
	defer w.Close()
	w.Label(source.Cache, source.Shared)
	w.WriteHeader(http.StatusEarlyHints)
	if w.Started() {
		t.Error("an interim answer counts as the answer")
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write([]byte("body"))
	want := []Outcome{{source.Cache, source.Shared, http.StatusCreated}}
	if !slices.Equal(reported, want) || w.Header().Get(source.ReasonHeader) != "shared" {
		t.Errorf("reported %v, with the headers %v", reported, w.Header())
	}
}

func TestARefusalComesInTheFormThatClientGoPrints(t *testing.T) {
	for _, c := range []struct {
		path                 string
		code                 int
		contentType, warning string
	}{
		{"/api/v1/pods", 403, "application/json", ""},
		{"/apis/apps/v1", 403, plainText, `299 - "no way"`},
		{"/clusters/root/version", 503, "application/json", `299 - "no way"`},
	} {
		got := httptest.NewRecorder()
		w := NewWriter(got, Options{Path: c.path, StallTimeout: time.Hour, OnHeader: func(Outcome) {}})
		w.Refuse(source.Forbidden, RetryAfter(2, NewStatus(c.code, "no\tway")))
		w.Close()
		h, isStatus := got.Header(), strings.Contains(got.Body.String(), `"kind":"Status"`)
		if got.Code != c.code || h.Get("Content-Type") != c.contentType || h.Get("Warning") != c.warning ||
			h.Get("Retry-After") != "2" || isStatus == (c.contentType == plainText) {
			t.Errorf("%s got %d %v %s", c.path, got.Code, h, got.Body)
		}
	}
}

// slowConsumer takes a time over each write, unless a deadline is set meanwhile.
type slowConsumer struct {
	http.ResponseWriter
	takes    time.Duration
	deadline chan struct{}
}

func (c *slowConsumer) Write(p []byte) (int, error) {
	select {
	case <-time.After(c.takes):
		return len(p), nil
	case <-c.deadline:
		return 0, os.ErrDeadlineExceeded
	}
}

func (c *slowConsumer) SetWriteDeadline(time.Time) error {
	close(c.deadline)
	return nil
}

func TestOnlyAWriteThatBlocksForTheTimeoutIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		consumer := &slowConsumer{takes: 50 * time.Second, deadline: make(chan struct{})}
		w := NewWriter(consumer, Options{StallTimeout: time.Minute, OnHeader: func(Outcome) {}})
		defer w.Close()
		for range 5 {
			if _, err := w.Write(nil); err != nil {
				t.Fatalf("a slow write failed: %v", err)
			}
		}
		time.Sleep(time.Hour)

		consumer.takes = time.Hour
		began := time.Now()
		_, err := w.Write(nil)
		took := time.Since(began)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !w.Stalled() || took < time.Minute || took > 75*time.Second {
			t.Errorf("a blocked write gave %v after %v", err, took)
		}
	})
}
