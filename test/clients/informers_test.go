package clients_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// journal is what an informer's handler has been told.
type journal struct {
	mu   sync.Mutex
	text string
}

func (j *journal) note(event string, object any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	name := fmt.Sprintf("%T", object)
	if accessor, err := meta.Accessor(object); err == nil {
		name = accessor.GetName()
	}
	j.text += event + " " + name + "\n"
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text
}

// inBackground runs a task until the test ends.
func inBackground(t *testing.T, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func run(t *testing.T, informer cache.SharedIndexInformer) *journal {
	t.Helper()
	j := &journal{}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { j.note(bed.Added, object) },
		UpdateFunc: func(_, object any) { j.note(bed.Modified, object) },
		DeleteFunc: func(object any) { j.note(bed.Deleted, object) },
	})
	bed.Check(t, err)
	inBackground(t, informer.RunWithContext)
	return j
}

// The feature gate is the whole process's, so this test runs alone.
func TestTypedDynamicAndMetadataInformersShareUpstreamWatches(t *testing.T) {
	const copies = 3
	crd := bed.Shared(t).Client(bed.Admin).CreateCRD(bed.CRD{})
	custom := schema.GroupVersionResource{Group: crd.Group, Version: "v1", Resource: crd.Plural}
	configMaps := schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	for _, streaming := range []bool{true, false} {
		t.Run(fmt.Sprint("streaming lists ", streaming), func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, streaming)
			r := start(t)
			r.direct.Grant(r.user, r.namespace, bed.Read(crd.Plural+"."+crd.Group))
			r.direct.Create(r.path, bed.ConfigMap("a", "old"))
			r.direct.Create(crd.Path(r.namespace), crd.Object("a", "old"))

			config := r.front.Config(r.user)
			informers := map[cache.SharedIndexInformer]string{}
			for range copies {
				informers[coreinformers.NewConfigMapInformer(kubernetes.NewForConfigOrDie(config), r.namespace, 0, nil)] = r.path
				for resource, path := range map[schema.GroupVersionResource]string{configMaps: r.path, custom: crd.Path(r.namespace)} {
					informers[dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, r.namespace, 0, nil, nil).Informer()] = path
					informers[metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), resource, r.namespace, 0, nil, nil).Informer()] = path
				}
			}
			var journals []*journal
			for informer := range informers {
				journals = append(journals, run(t, informer))
				bed.WaitFor(t, "synced", true, informer.HasSynced)
			}
			// A stream for each format: protobuf, JSON and metadata.
			r.expectShared(t, "configmaps", 3*copies, 3)
			r.expectShared(t, crd.Plural, 2*copies, 2)

			r.changeAcrossACut(r.path, bed.ConfigMap)
			r.changeAcrossACut(crd.Path(r.namespace), crd.Object)
			for _, j := range journals {
				bed.WaitFor(t, "an informer's events", changes, j.String)
			}
			for informer, path := range informers {
				held, want := informer.GetStore().List()[0].(metav1.Object), r.direct.Object(path+"/b")
				if string(held.GetUID()) != want.UID || held.GetResourceVersion() != want.ResourceVersion || held.GetLabels()["changed"] != "yes" {
					t.Errorf("an informer holds %v, want %s", held, want.Raw)
				}
			}

			// One request to sync, and no second try in another way.
			got := [...]int{r.front.Count(relay.Watches("").With("sendInitialEvents")), r.front.Count(relay.Lists("")), r.front.Count(relay.Watches(""))}
			want := [...]int{0, len(informers), len(informers)}
			if streaming {
				want[0], want[1] = len(informers), 0
			}
			if got != want {
				t.Errorf("streaming lists, lists and watches: got %v, want %v", got, want)
			}
		})
	}
}
