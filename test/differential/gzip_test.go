package differential_test

import (
	"bufio"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// gunzipped opens a watch as Go's transport does by default, and reports whether it is gzipped.
func (s side) gunzipped(t *testing.T, path string) (_ *bufio.Reader, gzipped bool) {
	t.Helper()
	response, err := s.With("Accept-Encoding", "gzip").Open(t.Context(), http.MethodGet, path, nil)
	bed.Check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	if response.Header.Get("Content-Encoding") != "gzip" {
		return bufio.NewReader(response.Body), false
	}
	reader, err := gzip.NewReader(response.Body)
	bed.Check(t, err)
	return bufio.NewReader(reader), true
}

func TestAStreamingListIsGzippedToItsEnd(t *testing.T) {
	t.Parallel()
	for protocol, args := range map[string][]string{"HTTP/2.0": nil, "HTTP/1.1": {"--disable-http2"}} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			r := start(t, args...)
			path := r.fillLarge(t)
			r.proxied.awaitVersion(t, plainJSON, path, r.direct.Object(path+"/large-2").ResourceVersion)
			response, err := r.proxied.Open(t.Context(), http.MethodGet, "/version", nil)
			bed.Check(t, err)
			response.Body.Close()
			expectEqual(t, "the protocol", response.Proto, protocol)

			initial := query(path, "watch=true", streaming)
			want, _ := r.direct.gunzipped(t, initial)
			first, gzipped := r.proxied.gunzipped(t, initial)
			second, _ := r.proxied.gunzipped(t, initial)
			expectEqual(t, "gzipped", gzipped, true)
			if oldServer {
				return // it has no streaming lists to compare with
			}
			nextChange := func(events *bufio.Reader) string {
				for {
					line, err := events.ReadString('\n')
					bed.Check(t, err)
					if !strings.HasPrefix(line, `{"type":"BOOKMARK"`) {
						return line
					}
				}
			}
			for i := range 4 {
				if i == 3 {
					r.direct.Create(path, configMaps.object("later", "web"))
				}
				if event := nextChange(want); nextChange(first) != event || nextChange(second) != event {
					t.Fatalf("%s: event %d is not the server's", protocol, i)
				}
			}
			r.proxy.Stop()
			_, err = io.Copy(io.Discard, second) // which checks the trailer
			bed.Check(t, err)
		})
	}
}
