package main

import (
	"bytes"
	cryptorand "crypto/rand"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// stampPrefix comes before the time of a write, and can be found in JSON and protobuf alike.
const stampPrefix = "sent-at-"

// object returns a ConfigMap that the server gives as 2 KiB of JSON. A third of that is
// random, so that a list of them gzips about fourfold, which is less than real objects do.
func object(name string) bed.Map {
	data := bed.Map{"stamp": stampPrefix + strconv.FormatInt(time.Now().UnixNano(), 10)}
	for i := range 8 {
		data[fmt.Sprint("service-", i)] = fmt.Sprintf("image: registry.example.com/team/app@sha256:%016x%016x%016x%016x\nreplicas: %d\nrevision: %016x",
			rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.IntN(10), rand.Uint64())
	}
	return bed.ConfigMap(name, "", "app.kubernetes.io/name=bench", "app.kubernetes.io/part-of=watchproxy", "tier=backend").With(bed.Map{"data": data})
}

// denseObject is as large, but a list of them gzips only to half.
func denseObject(name string) bed.Map {
	random := make([]byte, 1000)
	_, _ = cryptorand.Read(random) // which never fails
	return bed.ConfigMap(name, base64.StdEncoding.EncodeToString(random), "tier=backend")
}

// ageOf returns how long ago the object in an event was sent.
func ageOf(event []byte) (time.Duration, bool) {
	const digits = 19
	_, rest, _ := bytes.Cut(event, []byte(stampPrefix))
	sent, err := strconv.ParseInt(string(rest[:min(digits, len(rest))]), 10, 64)
	return time.Since(time.Unix(0, sent)), err == nil
}

// dataset is a namespace of objects.
type dataset struct {
	namespace string
	size      int
}

func (d dataset) path() string { return bed.ConfigMaps(d.namespace) }

func objectName(i int) string { return fmt.Sprintf("object-%06d", i) }

// datasetKey tells the datasets apart.
type datasetKey struct {
	size    int
	isDense bool
}

func (b *bench) dataset(size int) dataset      { return b.fill(datasetKey{size, false}, object) }
func (b *bench) denseDataset(size int) dataset { return b.fill(datasetKey{size, true}, denseObject) }

// fill returns a namespace of objects, which it creates at the first call.
func (b *bench) fill(key datasetKey, object func(name string) bed.Map) dataset {
	d, made := b.datasets[key]
	if !made {
		d = dataset{b.admin.NewNamespace(), key.size}
		b.parallel(d.size, 16, func(i int) error { return b.send(http.MethodPost, d.path(), object(objectName(i))) })
		b.datasets[key] = d
	}
	return d
}

// target is an object that a writer changes.
type target struct{ namespace, name string }

// targets returns the first objects of a dataset.
func (d dataset) targets(n int) []target {
	targets := make([]target, min(n, d.size))
	for i := range targets {
		targets[i] = target{d.namespace, objectName(i)}
	}
	return targets
}

func (b *bench) update(o target) error {
	return b.send(http.MethodPut, bed.ConfigMaps(o.namespace)+"/"+o.name, object(o.name))
}

// send writes straight to the API server.
func (b *bench) send(method, path string, body bed.Map) error {
	response, err := b.admin.Try(method, path, body)
	if err != nil {
		return err
	}
	return response.Err()
}

// touch moves the cluster's version by a write to another resource, as a real cluster's other tenants do.
func (b *bench) touch() {
	b.admin.Patch("/api/v1/namespaces/default", bed.Map{"metadata": bed.Map{"labels": bed.Map{"touched": bed.UniqueName("by")}}})
}
