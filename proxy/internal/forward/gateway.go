package forward

import (
	"bytes"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxStatusBytes is far above any Status.
const maxStatusBytes = 64 << 10

// IsGatewayFailure reports whether a load balancer answered in place of a server that it could not reach.
// An API server marks all that it sends with an Audit-Id, what it relays from a pod too, and other servers of the
// API send a Status. The response's body can still be read afterwards.
func IsGatewayFailure(response *http.Response) bool {
	if response.StatusCode < http.StatusBadGateway || response.Header.Get("Audit-Id") != "" {
		return false
	}
	var start bytes.Buffer
	body := response.Body
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&start, body), body}
	decompressed, err := wire.Decompress(response.Header, io.TeeReader(io.LimitReader(body, maxStatusBytes), &start))
	if err != nil {
		return true
	}
	document, _ := io.ReadAll(io.LimitReader(decompressed, maxStatusBytes)) // a part is no Status
	var status metav1.Status
	return wire.Unmarshal(document, &status) != nil || status.Kind != "Status"
}
