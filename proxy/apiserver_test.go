package proxy_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"
)

// apiServer stands in for a cluster until ctx ends. The module test/embed runs the same Example against a real one.
func apiServer(ctx context.Context) (config *rest.Config, consumerToken string) {
	const token = "valid"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "{}")
	}))
	context.AfterFunc(ctx, server.Close)
	return &rest.Config{Host: server.URL}, token
}
