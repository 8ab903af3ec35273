package shim

import (
	"net/http"

	"github.com/watchproxy/watchproxy/internal/source"
)

// WithPing answers the HEAD /livez/ping that Flux sends, with no credential, to the host's root.
// Flux throttles itself to five requests a second unless the answer names a flow schema.
func WithPing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodHead || r.URL.Path != "/livez/ping" {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("X-Kubernetes-PF-FlowSchema-UID", "watchproxy")
		w.Header().Set(source.Header, string(source.Shim))
		w.Header().Set(source.ReasonHeader, "ping")
	})
}
