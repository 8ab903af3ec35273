package clients_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// One cluster is served under two names, so that every name repeats. Like the test of views, this one runs alone.
func TestInformersHoldEveryClustersObjectsAndSeeNoDeleteInAnOutage(t *testing.T) {
	cluster := bed.Shared(t)
	admin, west := cluster.Client(bed.Admin), relay.StartTCP(t, cluster.Endpoint)
	namespace := admin.NewNamespace()
	path := bed.ConfigMaps(namespace)
	admin.Create(path, bed.ConfigMap("a", "old"))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "east", Endpoint: cluster.Endpoint, User: bed.Admin},
			bed.KubeContext{Name: "eu/west", Endpoint: west.Endpoint, User: bed.Admin}),
		Args: []string{"--all-contexts", "--max-backoff=100ms"},
	})
	front := relay.StartHTTP(t, proxy.Endpoint, relay.HTTPOptions{})
	client := kubernetes.NewForConfigOrDie(front.Cluster("*").Config(proxy.Issue("--all-contexts", "--fleet", "--as-proxy")))
	inEast, inWest := namespace+"@east", namespace+"@eu~2Fwest"

	var configMaps, namespaces []cache.SharedIndexInformer
	var deletes atomic.Int32
	for _, streaming := range []bool{true, false} {
		t.Run(fmt.Sprint("start with streaming lists ", streaming), func(sub *testing.T) {
			featuretesting.SetFeatureDuringTest(sub, features.WatchListClient, streaming)
			configMaps = append(configMaps, coreinformers.NewConfigMapInformer(client, namespace, 0, nil))
			namespaces = append(namespaces, coreinformers.NewFilteredNamespaceInformer(client, 0, nil, func(o *metav1.ListOptions) {
				o.FieldSelector = "metadata.name=" + namespace
			}))
			_, err := configMaps[len(configMaps)-1].AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { deletes.Add(1) }})
			bed.Check(sub, err)
			run(t, configMaps[len(configMaps)-1])
			run(t, namespaces[len(namespaces)-1])
			waitKeys(sub, configMaps, inEast+"/a", inWest+"/a")
			waitKeys(sub, namespaces, inEast, inWest)
		})
	}
	got, err := client.CoreV1().ConfigMaps(inWest).Get(t.Context(), "a", metav1.GetOptions{})
	if err != nil || got.Annotations["watchproxy.io/cluster"] != "eu/west" {
		t.Errorf("a GET by the informer's key gives %v and %v", got, err)
	}

	// An informer whose watch is cut just after an event holds that object's version, and so must list again.
	west.Refuse()
	refused := relay.Resource("configmaps").And(func(r relay.Request) bool { return r.Code == http.StatusServiceUnavailable })
	keys := []string{inEast + "/a", inWest + "/a"}
	bed.Eventually(t, func() error {
		admin.Patch(path+"/a", bed.ConfigMap("a", bed.UniqueName("value")))
		front.CutWatches(relay.Resource("configmaps"))
		if front.Count(refused) == 0 {
			return errors.New("no list has been refused")
		}
		return nil
	})
	waitKeys(t, configMaps, keys...)

	west.Heal()
	admin.Create(path, bed.ConfigMap("b", "new"))
	waitKeys(t, configMaps, append(keys, inEast+"/b", inWest+"/b")...)
	if deletes.Load() > 0 {
		t.Errorf("the informers saw %d deletes", deletes.Load())
	}
}
