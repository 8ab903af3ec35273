package core_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func protobufClient(t *testing.T, config *rest.Config) *rest.RESTClient {
	scheme := runtime.NewScheme()
	bed.Check(t, corev1.AddToScheme(scheme))
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	bed.Check(t, err)
	return client
}

func TestAnUnchangedInformerAndKubectlSeeOnlyWhatANamedViewShows(t *testing.T) {
	const narrowed = `, field-selectors: {secrets: "type!=example.com/y"}, drop: [metadata.managedFields]}`
	v := newViewFile(t, "team: {namespaces: [$a]"+narrowed)
	proxy := bed.StartProxy(t, v.Endpoint, v.flags()...)
	front := relay.StartHTTP(t, proxy.Endpoint, relay.HTTPOptions{})
	client := protobufClient(t, front.View("team").Config(bed.Admin))
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, "secrets", metav1.NamespaceAll, fields.Everything()),
		ObjectType:    &corev1.Secret{}, Handler: cache.ResourceEventHandlerFuncs{},
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { informer.RunWithContext(t.Context()) })
	holds := func(keys ...string) {
		t.Helper()
		bed.WaitFor(t, "the informer's keys", fmt.Sprint(keys), func() string {
			return fmt.Sprint(slices.Sorted(slices.Values(store.ListKeys())))
		})
	}

	holds(v.a + "/x")
	v.write("team: {namespaces: [$a, $c]" + narrowed)
	holds(v.a+"/x", v.c+"/x")
	v.admin.Delete(bed.Secrets(v.a) + "/x")
	holds(v.c + "/x")
	if watches := front.Requests(relay.Watches("")); len(watches) != 2 {
		t.Errorf("the informer made %d watches: %v", len(watches), watches)
	}

	// Secrets aren't shared, so this list is put together from the cluster's, in protobuf.
	var list corev1.SecretList
	bed.Check(t, client.Get().Resource("secrets").Do(t.Context()).Into(&list))
	held := store.List()[0].(*corev1.Secret)
	if len(list.Items) != 1 || list.Items[0].String() != held.String() || held.ManagedFields != nil {
		t.Errorf("the list has %v, and the informer %v", list.Items, held)
	}
	table := bed.NewKubectl(t, proxy.View("team"), bed.Admin).Output("get", "secrets", "-A", "--no-headers")
	if bed.Contains(t, table, v.c, "example.com/x"); strings.Count(table, "\n") != 1 {
		t.Errorf("kubectl printed %s", table)
	}
}
