package wire

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// Decompress returns a response's body with its Content-Encoding undone.
func Decompress(header http.Header, body io.Reader) (io.Reader, error) {
	if header.Get("Content-Encoding") != "gzip" {
		return body, nil
	}
	unzipped, err := gzip.NewReader(body)
	if err != nil {
		return nil, fmt.Errorf("reading a gzipped answer: %w", err)
	}
	return unzipped, nil
}

// AcceptsGzip reports whether a request's Accept-Encoding allows a compressed answer.
func AcceptsGzip(header http.Header) bool {
	for clause := range strings.SplitSeq(strings.Join(header.Values("Accept-Encoding"), ","), ",") {
		coding, weight, _ := strings.Cut(strings.Join(strings.Fields(clause), ""), ";q=")
		if coding == "gzip" {
			q, err := strconv.ParseFloat(weight, 64)
			return err != nil || q > 0
		}
	}
	return false
}
