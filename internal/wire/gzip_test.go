package wire_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/internal/wire"
)

func TestGzipIsAcceptedOnlyWhenNamedWithAWeight(t *testing.T) {
	for _, c := range []struct {
		values []string
		want   bool
	}{
		{nil, false},
		{[]string{"gzip"}, true},
		{[]string{"br, gzip ; q=0.5"}, true},
		{[]string{"br", "gzip"}, true},
		{[]string{"gzip;q=0"}, false},
		{[]string{"gzip; q=0.000, br"}, false},
		{[]string{"identity, notgzip"}, false},
	} {
		if got := wire.AcceptsGzip(http.Header{"Accept-Encoding": c.values}); got != c.want {
			t.Errorf("%q: got %v", c.values, got)
		}
	}
}

func TestDecompressGivesTheWholeBodyOrAnError(t *testing.T) {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	_, _ = io.WriteString(w, "the body")
	_ = w.Close()
	zipped := buffer.Bytes()
	read := func(encoding string, body []byte) (string, error) {
		reader, err := wire.Decompress(http.Header{"Content-Encoding": {encoding}}, bytes.NewReader(body))
		if err != nil {
			return "", err
		}
		text, err := io.ReadAll(reader)
		return string(text), err
	}
	for encoding, body := range map[string][]byte{"gzip": zipped, "": []byte("the body")} {
		if text, err := read(encoding, body); text != "the body" || err != nil {
			t.Errorf("%q: got %q and %v", encoding, text, err)
		}
	}
	for length := range len(zipped) {
		if text, err := read("gzip", zipped[:length]); err == nil {
			t.Errorf("a body that was cut after %d bytes was read as %q", length, text)
		}
	}
}
