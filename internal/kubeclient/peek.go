package kubeclient

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// Peek returns the whole body of a response, or an error if it is cut off or longer than the limit.
// Either way the body can then be read from its start, with the same result as if nobody had looked.
func Peek(response *http.Response, limit int64) ([]byte, error) {
	body := response.Body
	head, err := io.ReadAll(io.LimitReader(body, limit+1))
	var rest io.Reader = body
	if err != nil {
		rest = failedReader{err}
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), rest), body}
	if err == nil && int64(len(head)) > limit {
		err = fmt.Errorf("the answer is longer than %d bytes", limit)
	}
	return head, err
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }
