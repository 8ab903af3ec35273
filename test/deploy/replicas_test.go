package deploy

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// startReplicas starts two proxies that have one certificate and no other state in common.
func startReplicas(t *testing.T, upstream bed.Endpoint, args ...string) [2]*bed.Proxy {
	t.Helper()
	ca := bed.NewCA(t)
	pair := ca.Serving(t)
	options := bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: upstream, User: bed.Reader}),
		CA:         ca.Cert,
		Args: append(args, "--issued-tokens=false",
			"--tls-cert-file="+bed.WriteFile(t, "tls.crt", pair.Cert), "--tls-private-key-file="+bed.WriteFile(t, "tls.key", pair.Key)),
	}
	return [2]*bed.Proxy{bed.StartProxyWith(t, options), bed.StartProxyWith(t, options)}
}

// informer is client-go's, on a connection of its own.
type informer struct {
	cache.SharedInformer
	// lists counts the whole reads that it asked for, streaming ones too.
	lists atomic.Int32
}

func startInformer(t *testing.T, endpoint bed.Endpoint, user bed.User, namespace string) *informer {
	t.Helper()
	client, err := dynamic.NewForConfig(&rest.Config{Host: endpoint.URL, BearerToken: user.Token, Transport: endpoint.Transport(t, user, bed.HTTP2)})
	bed.Check(t, err)
	configMaps, i := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Namespace(namespace), &informer{}
	i.SharedInformer = cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			i.lists.Add(1)
			return configMaps.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.ResourceVersion == "" || options.SendInitialEvents != nil && *options.SendInitialEvents {
				i.lists.Add(1)
			}
			return configMaps.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, 0)
	var running sync.WaitGroup
	running.Go(func() { i.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	return i
}

func (i *informer) diff(list bed.List) error {
	var held bed.List
	for _, item := range i.GetStore().List() {
		o := item.(*unstructured.Unstructured)
		held.Items = append(held.Items, bed.Object{Meta: bed.Meta{
			Name: o.GetName(), Namespace: o.GetNamespace(), UID: string(o.GetUID()), ResourceVersion: o.GetResourceVersion(),
		}})
	}
	return bed.NewState(held).Diff(list)
}

// writeSteadily creates, changes and deletes until stop is called. Most objects get a last write
// and then stay, so that a later event can't hide a lost one.
func writeSteadily(t *testing.T, client *bed.Client, path string) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*bed.Patience)
	send := func(method, path string, body any) {
		answer, err := client.Try(method, path, body)
		if err == nil {
			err = answer.Err()
		}
		if err != nil {
			t.Error(err)
		}
		bed.Sleep(ctx, 50*time.Millisecond)
	}
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			name := fmt.Sprint("steady-", n)
			send(http.MethodPost, path, bed.ConfigMap(name, "1"))
			switch n % 3 {
			case 1:
				send(http.MethodPut, path+"/"+name, bed.ConfigMap(name, "2"))
			case 2:
				send(http.MethodDelete, path+"/"+name, nil)
			}
		}
	})
	stop = func() { cancel(); writer.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestInformersRideOutARollingRestartWithNoSecondList(t *testing.T) {
	t.Parallel()
	const crowd = 50
	cluster := bed.Shared(t)
	admin, user := cluster.Client(bed.Admin), cluster.NewUser()
	namespace := admin.NewNamespace()
	path := bed.ConfigMaps(namespace)
	admin.Grant(user, namespace, bed.Read("configmaps"))
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	replicas := startReplicas(t, link.Endpoint, "--shutdown-grace-period=4s")
	balancer := relay.StartTCP(t, replicas[0].Endpoint, replicas[1].Endpoint)

	informers := make([]*informer, crowd)
	for n := range informers {
		informers[n] = startInformer(t, balancer.Endpoint, user, namespace)
	}
	expectAll := func(check func(*informer) error) {
		t.Helper()
		for _, i := range informers {
			bed.Eventually(t, func() error { return check(i) })
		}
	}
	// settle waits until all read from the cache, with one upstream watch for each replica that has been asked.
	settle := func(upstream int) {
		t.Helper()
		bed.WaitFor(t, "watches from the cache", crowd, func() float64 {
			return replicas[0].Metrics().Sum("watchproxy_consumers", "source=cache") + replicas[1].Metrics().Sum("watchproxy_consumers", "source=cache")
		})
		bed.WaitFor(t, "upstream watches", upstream, func() int { return link.OpenWatches("configmaps") })
		marker := admin.Create(path, bed.ConfigMap(bed.UniqueName("marker"), "1"))
		expectAll(func(i *informer) error {
			if _, ok, _ := i.GetStore().GetByKey(marker.Key()); !ok {
				return fmt.Errorf("an informer lacks %v", marker)
			}
			return nil
		})
	}

	settle(2)
	stopWriting := writeSteadily(t, admin, path)
	for _, replica := range replicas {
		replica.Restart()
		settle(1)
	}
	// All are now on the replica that was restarted first. New connections spread them again.
	balancer.Cut()
	settle(2)
	stopWriting()

	list := admin.List(path)
	expectAll(func(i *informer) error { return i.diff(list) })
	for n, i := range informers {
		if lists := i.lists.Load(); lists != 1 {
			t.Errorf("informer %d listed %d times", n, lists)
		}
	}
}
