package answer

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

const plainText = "text/plain; charset=utf-8"

// IsDiscovery reports whether client-go fetches the path with its discovery client.
func IsDiscovery(path string) bool {
	if _, isResource := apipath.Parse(path); isResource {
		return false
	}
	_, path = apipath.SplitPrefix(path)
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first == "api" || first == "apis" || first == "version" || first == "openapi"
}

// NeedsText reports whether client-go would print the answer as "unknown" unless its body is plain text.
func NeedsText(path string, code int) bool { return code == http.StatusForbidden && IsDiscovery(path) }

// ReplaceWithText gives the cluster's response a line of plain text for a body. The old body must be closed.
func ReplaceWithText(response *http.Response, line string) {
	text := line + "\n"
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
	response.Header.Del("Content-Encoding")
	response.Header.Set("Content-Type", plainText)
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
	response.Header.Set("X-Content-Type-Options", "nosniff")
}
