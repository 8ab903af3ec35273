package relay

import (
	"net/http"

	"github.com/watchproxy/watchproxy/test/bed"
)

// HoldWrite starts a create that the backend does not see until release is closed, and returns once
// that has reached the relay. The channel gets its outcome. It replaces the middleware.
func (h *HTTP) HoldWrite(client *bed.Client, collection string, object any, release <-chan struct{}) <-chan error {
	arrived, done := make(chan struct{}), make(chan error, 1)
	held := Path(collection).And(func(r Request) bool { return r.Method == http.MethodPost }).First(1)
	h.Use(func(next http.Handler) http.Handler {
		return Handle(held, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(arrived)
			select {
			case <-release:
				next.ServeHTTP(w, r)
			case <-r.Context().Done():
			}
		}))(next)
	})
	go func() {
		response, err := client.Try(http.MethodPost, collection, object)
		if err == nil {
			err = response.Err()
		}
		done <- err
	}()
	select {
	case <-arrived:
	case err := <-done:
		done <- err
	}
	return done
}
