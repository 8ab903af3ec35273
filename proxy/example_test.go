package proxy_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/proxy"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	// The config is the proxy's own credential. A program gets it from rest.InClusterConfig or clientcmd.
	config, consumerToken := apiServer(ctx)
	c, err := cluster.ForConfig("prod", config)
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	p, err := proxy.New(proxy.Options{})
	if err != nil {
		log.Panic(err)
	}
	go p.Run(ctx)
	p.SetClusters([]proxy.Member{{Name: "prod", Cluster: c}}, "prod")

	server := httptest.NewTLSServer(p)
	defer server.Close()

	// Each consumer sends its own token, and gets what the cluster would give it.
	for _, token := range []string{consumerToken, "made-up"} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/api/v1/namespaces", nil)
		if err != nil {
			log.Panic(err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := server.Client().Do(request)
		if err != nil {
			log.Panic(err)
		}
		_ = response.Body.Close()
		fmt.Println(response.Status)
	}
	// Output:
	// 200 OK
	// 401 Unauthorized
}
