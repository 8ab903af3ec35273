package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// pods are those of some Deployments, with the managedFields of their controller and of a kubelet.
type pods struct {
	*bench
	namespace string
	size      int
}

func (p pods) path() string { return bed.Collection("v1", "pods", p.namespace) }

func (p pods) create(i int) error {
	app := fmt.Sprint("app-", i/20)
	probe := bed.Map{"httpGet": bed.Map{"path": "/healthz", "port": 8080}}
	return p.send(http.MethodPost, p.path()+"?fieldManager=kube-controller-manager", bed.Map{
		"metadata": bed.Map{
			"name": objectName(i), "labels": bed.Map{"app": app, "pod-template-hash": "7c9f8d6b54"},
			"ownerReferences": []bed.Map{{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true}},
		},
		"spec": bed.Map{
			"nodeName": nodeName(i % 100),
			"volumes":  []bed.Map{{"name": "config", "configMap": bed.Map{"name": app}}},
			"containers": []bed.Map{{
				"name": "main", "image": "registry.example.com/team/" + app + ":1.2.3",
				"ports":          []bed.Map{{"name": "http", "containerPort": 8080}},
				"env":            []bed.Map{{"name": "LOG_LEVEL", "value": "info"}, {"name": "APP", "value": app}},
				"resources":      bed.Map{"requests": bed.Map{"cpu": "100m", "memory": "128Mi"}, "limits": bed.Map{"memory": "256Mi"}},
				"volumeMounts":   []bed.Map{{"name": "config", "mountPath": "/etc/app"}},
				"livenessProbe":  probe,
				"readinessProbe": probe,
			}},
		},
	})
}

// restart writes the status that a kubelet would, with a new container.
func (p pods) restart(i int) error {
	now := time.Now().UTC().Format(time.RFC3339)
	var conditions []bed.Map
	for _, name := range []string{"PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"} {
		conditions = append(conditions, bed.Map{"type": name, "status": "True", "lastTransitionTime": now})
	}
	i %= p.size
	return p.send(http.MethodPatch, p.path()+"/"+objectName(i)+"/status?fieldManager=kubelet", bed.Map{"status": bed.Map{
		"phase": "Running", "startTime": now, "conditions": conditions,
		"hostIP": fmt.Sprint("192.0.2.", i%100+1), "podIP": fmt.Sprintf("10.1.%d.%d", i/250, i%250+1),
		"containerStatuses": []bed.Map{{
			"name": "main", "ready": true, "started": true, "restartCount": 0, "state": bed.Map{"running": bed.Map{"startedAt": now}},
			"image": "registry.example.com/team/app:1.2.3", "imageID": fmt.Sprintf("registry.example.com/team/app@sha256:%064x", i/20),
			"containerID": fmt.Sprintf("containerd://%016x%016x%016x%016x", rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()),
		}},
	}})
}

func (b *bench) realPods() []line {
	b = b.onNewCluster()
	p := pods{b, b.admin.NewNamespace(), b.count(2000)}
	b.parallel(p.size, 16, p.create)
	b.parallel(p.size, 16, p.restart)
	return append(b.changedLists(commas(p.size)+" Pods", p.path(), p.restart), p.informers()...)
}

// podClient is what client-go's typed client for Pods sends its requests with.
func podClient(t bed.T, config *rest.Config) *rest.RESTClient {
	scheme := runtime.NewScheme()
	bed.Check(t, corev1.AddToScheme(scheme))
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	client, err := rest.RESTClientFor(config)
	bed.Check(t, err)
	return client
}

// informing is what client-go's informers cost whoever serves them: seconds of CPU, and bytes sent.
type informing struct{ startCPU, startBytes, changeBytes float64 }

// informers runs client-go's own, which begin with a streaming list and accept gzip.
func (p pods) informers() []line {
	const count, changes = 20, 200
	results := each(p.bench, withAndWithout, func(b *bench, s *server) (r informing) {
		p.bench = b
		link := relay.StartTCP(b.t, s.Endpoint)
		measure := func(work func()) (cpu, bytes float64) {
			_, before := link.Bytes()
			meter := b.cpuMeter(s.pids...)
			work()
			_, after := link.Bytes()
			return meter(), float64(after - before)
		}
		ctx, stop := context.WithCancel(b.t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		var updates atomic.Int64
		r.startCPU, r.startBytes = measure(func() {
			var synced []cache.InformerSynced
			for range count {
				_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
					ListerWatcher: cache.NewListWatchFromClient(podClient(b.t, link.Config(b.consumer)), "pods", p.namespace, fields.Everything()),
					ObjectType:    &corev1.Pod{},
					Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updates.Add(1) }},
				})
				running.Go(func() { informer.RunWithContext(ctx) })
				synced = append(synced, informer.HasSynced)
			}
			if !cache.WaitForCacheSync(ctx.Done(), synced...) {
				b.t.Fatalf("the informers on %s did not start", s.subject)
			}
		})
		_, r.changeBytes = measure(func() {
			b.parallel(changes, 1, p.restart)
			bed.Eventually(b.t, func() error {
				if got := updates.Load(); got < count*changes {
					return fmt.Errorf("%d of %d updates have arrived", got, count*changes)
				}
				return nil
			})
		})
		return r
	})
	start := fmt.Sprintf("%d client-go informers start on %s Pods, with nothing cached: CPU", count, commas(p.size))
	return []line{
		newLine(start, seconds, results, func(r informing) float64 { return r.startCPU }),
		newLine(sub+"bytes to the informers", bytesUnit, results, func(r informing) float64 { return r.startBytes }),
		newLine(sub+"bytes for each later event", bytesUnit, results, func(r informing) float64 { return r.changeBytes / (count * changes) }),
	}
}
