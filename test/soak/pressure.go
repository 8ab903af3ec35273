package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"

	"k8s.io/client-go/util/workqueue"

	"github.com/watchproxy/watchproxy/test/bed"
)

// pressure runs the cases in which a consumer or a cluster tries to take more than its part.
type pressure struct {
	t       bed.T
	cluster *bed.Cluster
	direct  *bed.Client
	seed    uint64
}

// manySeats lets all of a crowd's requests reach the proxy's memory. A list that is not read keeps ten of the API server's
// seats for a minute, and a round may have a thousand such lists. Users are sure of only 4% of the seats, and past that
// they all wait for ten seconds at a time, direct or not.
const manySeats = "--max-requests-inflight=300000"

func runPressure(t bed.T, only *regexp.Regexp, seed uint64) {
	for _, each := range []struct {
		name string
		run  func(pressure)
	}{
		{"too-large", pressure.tooLarge}, {"pass-through", pressure.passThrough}, {"abandoned", pressure.abandonedLists},
		{"large-events", pressure.largeEvents}, {"neighbour", pressure.neighbour}, {"selectors", pressure.longSelectors},
		{"many-lists", pressure.manyLists}, {"fetches", pressure.fetches}, {"sizing", pressure.sizing},
		{"large-state", pressure.largeState}, {"dedicated-events", pressure.dedicatedEvents},
		{"careless-128", func(p pressure) { p.careless(128) }}, {"careless-512", func(p pressure) { p.careless(512) }},
	} {
		if !only.MatchString(each.name) || t.Context().Err() != nil {
			continue
		}
		fmt.Printf("\n%s\n", each.name)
		passed := bed.Scope(t, func(t bed.T) {
			cluster := bed.StartCluster(t, manySeats)
			each.run(pressure{t, cluster, cluster.Client(bed.Admin), seed})
		})
		if !passed {
			t.Errorf("the case %s failed", each.name)
		}
	}
}

// inPod runs one part of a case on a proxy of its own.
func (p pressure) inPod(limit int, part func(pressure, *pod), args ...string) {
	passed := bed.Scope(p.t, func(t bed.T) {
		own := bed.KubeContext{Name: "test", Endpoint: p.cluster.Endpoint, User: bed.Reader}
		part(pressure{t, p.cluster, p.direct.For(t), p.seed}, startPod(t, limit, args, own))
	})
	if !passed {
		p.t.Errorf("a part failed")
	}
}

// format is a way to ask for objects.
type format struct{ name, accept, query string }

var (
	asJSON     = format{"JSON", "application/json", ""}
	asProtobuf = format{"protobuf", "application/vnd.kubernetes.protobuf", ""}
	asTable    = format{"Table", "application/json;as=Table;g=meta.k8s.io;v=v1", "&includeObject=Object"}
	formats    = []format{asJSON, asProtobuf, asTable}
)

// filler is text that gzip halves at best, and that is the same after base64.
func filler(size int) string {
	random := make([]byte, size*3/4/3*3)
	for i := range random {
		random[i] = byte(rand.IntN(16))
	}
	return base64.StdEncoding.EncodeToString(random)
}

func configMap(size int) func(name string) bed.Map {
	return func(name string) bed.Map { return bed.ConfigMap(name, filler(size)) }
}

func (p pressure) fill(path string, count int, object func(name string) bed.Map) {
	p.together(count, 4, func(i int) error {
		response, err := p.direct.Try(http.MethodPost, path, object(objectName(i)))
		if err != nil {
			return err
		}
		return response.Err()
	})
}

func (p pressure) together(count, atOnce int, do func(i int) error) {
	failures := make([]error, count)
	workqueue.ParallelizeUntil(p.t.Context(), atOnce, count, func(i int) { failures[i] = do(i) })
	bed.Check(p.t, cmp.Or(failures...))
}

// open sends a GET that must get 200.
func open(ctx context.Context, client *bed.Client, f format, path string) (io.ReadCloser, error) {
	response, err := client.With("Accept", f.accept).Open(ctx, http.MethodGet, path+f.query, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		return nil, fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return response.Body, nil
}

// readUntil reads a body of any format up to a text, and holds little of it.
func readUntil(body io.Reader, text string) error {
	buffer, kept := make([]byte, 32<<10), 0
	for {
		n, err := body.Read(buffer[kept:])
		read := buffer[:kept+n]
		if bytes.Contains(read, []byte(text)) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("no %q came: %w", text, err)
		}
		kept = copy(buffer, read[max(0, len(read)-len(text)):])
	}
}

// streamList reads a streaming list up to its closing bookmark.
func streamList(ctx context.Context, client *bed.Client, f format, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*bed.Patience)
	defer cancel()
	body, err := open(ctx, client, f, path+withState)
	if err != nil {
		return err
	}
	defer body.Close()
	return readUntil(body, "k8s.io/initial-events-end")
}
