package deliver_test

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

func listOf(t *testing.T, size int) (*wire.List, string) {
	t.Helper()
	document := `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[{"spec":"` + strings.Repeat("x", size) + "\"}]}\n"
	list, err := (&wire.Decoder{Encoding: wire.JSON}).List([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return list, document
}

type brokenWriter struct{ http.ResponseWriter }

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestOnlyALargeListIsGzippedAndAFailedWriteHarmsNoOther(t *testing.T) {
	for _, c := range []struct {
		size           int
		offered, coded string
	}{{200_000, "br, gzip", "gzip"}, {200_000, "", ""}, {100_000, "gzip", ""}} {
		list, document := listOf(t, c.size)
		request, answer := &http.Request{Header: http.Header{"Accept-Encoding": {c.offered}}}, httptest.NewRecorder()
		if err := deliver.List(brokenWriter{httptest.NewRecorder()}, request, list, nil); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%+v: a failed write gave %v", c, err)
		}

		err := deliver.List(answer, request, list, nil)
		body := io.Reader(answer.Body)
		if err == nil && c.coded == "gzip" {
			body, err = gzip.NewReader(body)
		}
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(body)
		if coded := answer.Header().Get("Content-Encoding"); err != nil || string(got) != document || coded != c.coded {
			t.Errorf("%+v: got %d of %d bytes as %q: %v", c, len(got), len(document), coded, err)
		}
	}
}

func TestAWatchSendsItsHeadersBeforeAnyEvent(t *testing.T) {
	answer := httptest.NewRecorder()
	_, err := deliver.OpenHTTP(answer, wire.Protobuf, []string{`299 - "deprecated"`})
	header := answer.Result().Header
	if err != nil || !answer.Flushed || header.Get("Content-Type") != "application/vnd.kubernetes.protobuf;stream=watch" || header.Get("Warning") == "" {
		t.Errorf("flushed: %v, with %v: %v", answer.Flushed, header, err)
	}
}

func TestAMalformedHandshakeIsRefusedWithItsCause(t *testing.T) {
	var cause error
	socket := deliver.Socket{Refuse: func(err error) { cause = err }}
	request := &http.Request{Method: http.MethodGet, Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}}}
	if _, err := socket.Open(httptest.NewRecorder(), request, wire.JSON, nil); err == nil || cause == nil || !strings.Contains(cause.Error(), "Sec-WebSocket-Key") {
		t.Errorf("got %v, and the refusal %v", err, cause)
	}
}
