package clients_test

import (
	"fmt"
	"slices"
	"strings"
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

func waitKeys(t *testing.T, informers []cache.SharedIndexInformer, want ...string) {
	t.Helper()
	for _, informer := range informers {
		bed.WaitFor(t, "an informer's keys", fmt.Sprint(slices.Sorted(slices.Values(want))), func() string {
			return fmt.Sprint(slices.Sorted(slices.Values(informer.GetStore().ListKeys())))
		})
	}
}

// The feature gate is the whole process's, so this test runs alone. An informer reads it as it starts.
func TestInformersOfAllNamespacesFollowATenantsRightsThroughMine(t *testing.T) {
	r := start(t)
	other := r.direct.NewNamespace()
	r.direct.Create(r.path, bed.ConfigMap("a", "value"))
	r.direct.Create(bed.ConfigMaps(other), bed.ConfigMap("b", "value"))
	client := kubernetes.NewForConfigOrDie(r.front.View("mine").Config(r.user))
	var configMaps, namespaces []cache.SharedIndexInformer
	for _, streaming := range []bool{true, false} {
		t.Run(fmt.Sprint("start with streaming lists ", streaming), func(sub *testing.T) {
			featuretesting.SetFeatureDuringTest(sub, features.WatchListClient, streaming)
			configMaps = append(configMaps, coreinformers.NewConfigMapInformer(client, metav1.NamespaceAll, 0, nil))
			namespaces = append(namespaces, coreinformers.NewNamespaceInformer(client, 0, nil))
			run(t, configMaps[len(configMaps)-1])
			run(t, namespaces[len(namespaces)-1])
			waitKeys(sub, configMaps, r.namespace+"/a")
			waitKeys(sub, namespaces, r.namespace)
		})
	}

	r.direct.Grant(r.user, other, bed.Read("configmaps"))
	waitKeys(t, configMaps, r.namespace+"/a", other+"/b")
	waitKeys(t, namespaces, r.namespace, other)
	r.direct.Create(bed.ConfigMaps(other), bed.ConfigMap("c", "value"))
	waitKeys(t, configMaps, r.namespace+"/a", other+"/b", other+"/c")

	// Each has watched once under each set of rights, so no watch was refused for its list's version.
	bed.WaitFor(t, "open watches", 4, func() int { return r.front.OpenWatches("") })
	if watches := r.front.Requests(relay.Watches("")); len(watches) != 8 {
		t.Errorf("the informers made %d watches: %v", len(watches), watches)
	}
	if accept := r.front.Requests(relay.Watches("configmaps"))[0].Header.Get("Accept"); !strings.Contains(accept, "protobuf") {
		t.Errorf("the informers asked for %s", accept)
	}
}
