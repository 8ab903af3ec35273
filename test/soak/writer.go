package main

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	kindCount     = 20
	namesPerKind  = 8
	writeInterval = 20 * time.Millisecond
)

var namespaces = []string{"east", "north", "west"}

// kind describes ConfigMaps and Secrets too. By default the watches of Secrets are dedicated.
type kind struct {
	apiVersion, name, plural string
	clusterScoped            bool
}

func (k kind) path(namespace string) string {
	if k.clusterScoped {
		namespace = ""
	}
	return bed.Collection(k.apiVersion, k.plural, namespace)
}

func objectName(i int) string { return fmt.Sprint("object-", i) }

func createKinds(direct *bed.Client) []kind {
	for _, namespace := range namespaces {
		direct.CreateNamespace(namespace)
	}
	kinds := []kind{{"v1", "ConfigMap", "configmaps", false}, {"v1", "Secret", "secrets", false}}
	var crds []bed.CRD
	for i := len(kinds); i < kindCount; i++ {
		crd := direct.PostCRD(bed.CRD{Group: "soak.example.com", Kind: fmt.Sprintf("Kind%c", 'A'+i), ClusterScoped: i%5 == 0})
		crds, kinds = append(crds, crd), append(kinds, kind{crd.APIVersion(), crd.Kind, crd.Plural, crd.ClusterScoped})
	}
	for _, crd := range crds {
		direct.WaitServed(crd)
	}
	return kinds
}

// writer creates, changes, relabels and deletes a fixed set of names, straight on the API server.
type writer struct {
	t      bed.T
	direct *bed.Client
	kinds  []kind
	random *rand.Rand

	writing sync.Mutex
	writes  atomic.Int64
}

func startWriter(t bed.T, direct *bed.Client, kinds []kind, random *rand.Rand) *writer {
	w := &writer{t: t, direct: direct, kinds: kinds, random: random}
	// The cluster begins at about the size that it keeps, or its growth would pass for the proxy's.
	for range 3 * len(kinds) * len(namespaces) * namesPerKind {
		w.write()
	}
	w.writes.Store(0)

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for bed.Sleep(t.Context(), writeInterval) {
			w.write()
		}
	})
	return w
}

// write may fail, since the server may be down.
func (w *writer) write() {
	w.writing.Lock()
	defer w.writing.Unlock()
	k, name := w.kinds[w.random.IntN(len(w.kinds))], objectName(w.random.IntN(namesPerKind))
	path := k.path(namespaces[w.random.IntN(len(namespaces))])
	value := strings.Repeat(fmt.Sprint(w.random.Uint32()), 1+w.random.IntN(200))
	object := bed.ConfigMap(name, base64.StdEncoding.EncodeToString([]byte(value)), fmt.Sprint("picked=", w.random.IntN(2) == 0)).
		With(bed.Map{"apiVersion": k.apiVersion, "kind": k.name})
	if w.random.IntN(4) == 0 {
		w.send(http.MethodDelete, path+"/"+name, nil)
	} else if !w.send(http.MethodPatch, path+"/"+name, object) {
		w.send(http.MethodPost, path, object)
	}
}

func (w *writer) send(method, path string, body any) bool {
	response, err := w.direct.Try(method, path, body)
	done := err == nil && response.Err() == nil
	if done {
		w.writes.Add(1)
	}
	return done
}

// pause holds the writes until resume, and counts those so far. It first waits for
// a few more, so that a watch which the last fault left dead has something to miss.
func (w *writer) pause() int {
	enough := w.writes.Load() + kindCount
	bed.WaitFor(w.t, "writes succeed", true, func() bool { return w.writes.Load() >= enough })
	w.writing.Lock()
	return int(w.writes.Load())
}

func (w *writer) resume() { w.writing.Unlock() }
