package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/wire"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// respondWith compresses its body for a request that allows it.
func respondWith(code int, body string) transportFunc {
	return func(request *http.Request) (*http.Response, error) {
		response := &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
		if wire.AcceptsGzip(request.Header) {
			var zipped bytes.Buffer
			w := gzip.NewWriter(&zipped)
			_, _ = io.WriteString(w, body)
			_ = w.Close()
			response.Header.Set("Content-Encoding", "gzip")
			response.Body = io.NopCloser(&zipped)
		}
		return response, nil
	}
}

func get(t *testing.T) *http.Request { return NewGet(t.Context(), "/api", nil, "application/json") }

func TestEachOutcomeIsClassified(t *testing.T) {
	type class struct {
		code                       int
		refusal, answer, transient bool
	}
	cut := transportFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
	for name, c := range map[string]struct {
		transport transportFunc
		want      class
	}{
		"a redirect":   {respondWith(302, ""), class{302, false, true, false}},
		"unauthorized": {respondWith(401, ""), class{401, true, true, false}},
		"not found":    {respondWith(404, ""), class{404, true, true, false}},
		"throttled":    {respondWith(429, ""), class{429, false, true, true}},
		"unavailable":  {respondWith(503, ""), class{503, false, true, true}},
		"a login page": {respondWith(200, "<html>"), class{0, false, true, false}},
		"a cut":        {cut, class{0, false, false, true}},
	} {
		_, err := JSON[struct{}](Client{Transport: c.transport}, get(t))
		got := class{Code(err), IsRefusal(err), IsAnswer(err), IsTransient(err)}
		if err == nil || got != c.want {
			t.Errorf("%s: got %+v from %v, want %+v", name, got, err, c.want)
		}
	}
}

func TestTheBoundHoldsAfterDecompression(t *testing.T) {
	body := strings.Repeat("x", 1000)
	client := Client{Transport: respondWith(200, body), MaxBytes: 1000}
	document, header, err := client.Read(get(t))
	if err != nil || string(document) != body || header.Get("Content-Encoding") != "gzip" {
		t.Errorf("at the bound: got %d bytes, %v and %v", len(document), header, err)
	}
	client.MaxBytes--
	if _, _, err := client.Read(get(t)); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("past the bound: got %v", err)
	}
}

func TestARequestIsRelativeAndItsBodyCanBeSentAgain(t *testing.T) {
	list := NewGet(t.Context(), "/clusters/*/api", url.Values{"limit": {"1"}}, "*/*")
	if got := list.URL.String(); got != "/clusters/*/api?limit=1" {
		t.Errorf("got %s", got)
	}
	post := NewPost(t.Context(), "/reviews", []byte("{}"))
	first, _ := io.ReadAll(post.Body)
	again, _ := post.GetBody()
	second, _ := io.ReadAll(again)
	if string(first) != "{}" || string(second) != "{}" || post.ContentLength != 2 {
		t.Errorf("got %q and %q, of length %d", first, second, post.ContentLength)
	}
}

// slowBody gives one byte at once for each of its count, and then hangs until its request ends.
type slowBody struct {
	ctx   context.Context
	count int
}

func (b *slowBody) Read([]byte) (int, error) {
	if b.count > 0 {
		b.count--
		return 1, nil
	}
	<-b.ctx.Done()
	return 0, b.ctx.Err()
}

func TestASilentServerEndsARequestAndASlowReaderDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := Client{SilenceTimeout: time.Minute}
		client.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
			<-request.Context().Done()
			return nil, request.Context().Err()
		})
		if _, err := client.Do(get(t)); !errors.Is(err, ErrSilent) {
			t.Errorf("with no headers: got %v", err)
		}

		var body *slowBody
		client.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
			body = &slowBody{request.Context(), 3}
			return &http.Response{StatusCode: 200, Body: io.NopCloser(body)}, nil
		})
		response, err := client.Do(get(t))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		for range 3 {
			time.Sleep(time.Hour)
			if _, err := response.Body.Read(make([]byte, 1)); err != nil || body.ctx.Err() != nil {
				t.Fatalf("a slow reader got %v, and its request %v", err, body.ctx.Err())
			}
		}
		began := time.Now()
		_, err = response.Body.Read(make([]byte, 1))
		if !errors.Is(err, ErrSilent) || time.Since(began) != time.Minute {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestAServerThatWillNotTellIsReadyOnlyOutsideTheGracePeriod(t *testing.T) {
	stopped, running := grace.Timer{Period: time.Hour}, grace.Timer{Period: time.Hour}
	running.Start()
	for code, want := range map[int][2]bool{
		200: {true, true}, 404: {true, true}, 401: {true, false}, 403: {true, false},
		429: {false, false}, 500: {false, false}, 503: {false, false},
	} {
		for i, timer := range []grace.Timer{stopped, running} {
			err := Client{Transport: respondWith(code, "")}.CheckReady(t.Context(), "", timer)
			if (err == nil) != want[i] {
				t.Errorf("%d, with the timer running: %v, gave %v", code, timer.Running(), err)
			}
		}
	}
}
