// Probe is a consumer for tests in pods. It runs an informer on a core resource, and prints what happens to it.
//
//	probe [RESOURCE]
package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := run(ctx, append(os.Args[1:], "services")[0]); err != nil {
		fmt.Println("failed:", err)
	}
}

// find looks where controller-runtime, fabric8 and client-go do.
func find() (*rest.Config, error) {
	if path := os.Getenv("KUBECONFIG"); path != "" {
		return clientcmd.BuildConfigFromFlags("", path)
	}
	config, err := rest.InClusterConfig()
	if server := os.Getenv("KUBERNETES_MASTER"); err == nil && server != "" {
		config.Host, config.CAFile = server, os.Getenv("KUBERNETES_CERTS_CA_FILE")
	}
	return config, err
}

func run(ctx context.Context, resource string) error {
	config, err := find()
	if err != nil {
		return err
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return reporter{next} })
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	objects := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource})
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return objects.List(ctx, o) },
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) { return objects.Watch(ctx, o) },
		},
		ObjectType: &unstructured.Unstructured{},
		Transform: func(object any) (any, error) { // so that only the proxy needs memory for it
			delete(object.(*unstructured.Unstructured).Object, "binaryData")
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: func(object any) { fmt.Println("added", object.(metav1.Object).GetName()) }},
	})
	informer.RunWithContext(ctx)
	return nil
}

// reporter prints "load" for each request for all objects, "resume" for any other, and who answered.
type reporter struct{ next http.RoundTripper }

func (r reporter) RoundTrip(request *http.Request) (*http.Response, error) {
	kind, query := "resume", request.URL.Query()
	if !query.Has("watch") || query.Has("sendInitialEvents") {
		kind = "load"
	}
	response, err := r.next.RoundTrip(request)
	if err == nil {
		fmt.Printf("%s %d source=%s\n", kind, response.StatusCode, response.Header.Get("X-Watchproxy-Source"))
	} else {
		fmt.Println("unanswered:", err)
	}
	return response, err
}
