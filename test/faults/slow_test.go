package faults_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// lines opens a watch on a connection of its own. It parses nothing, and reads only when asked to.
func lines(t *testing.T, proxy *bed.Proxy, path string) func() []byte {
	t.Helper()
	response, err := proxy.Client(bed.Admin).Open(t.Context(), http.MethodGet, path, nil)
	bed.Check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	expect(t, "the status of "+path, response.StatusCode, http.StatusOK)
	reader := bufio.NewReaderSize(response.Body, 64<<10)
	return func() []byte {
		t.Helper()
		line, err := reader.ReadBytes('\n')
		bed.Check(t, err)
		return line
	}
}

func TestAConsumerThatStopsReadingCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	// Twice what an HTTP/2 client takes in before it makes the sender wait.
	const writes, size, historyBytes = 32, 256 << 10, 1 << 20
	proxy := startProxy(t, bed.Shared(t).Endpoint, fmt.Sprint("--history-bytes=", historyBytes), "--stalled-consumer-timeout=10m")
	direct := bed.Shared(t).Client(bed.Admin)
	path := bed.ConfigMaps(direct.NewNamespace())
	direct.Create(path, bed.ConfigMap("a", strings.Repeat("x", size)))
	watch := path + "?watch=true&resourceVersion=" + proxy.Client(bed.Admin).List(path+"?resourceVersion=0").Metadata.ResourceVersion
	stalled := lines(t, proxy, watch)
	var readers []func() []byte
	for range 9 {
		readers = append(readers, lines(t, proxy, watch))
	}

	label := func(write int) []byte { return fmt.Appendf(nil, `"write":"%d"`, write) }
	quiet := direct.With("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
	for write := range writes {
		quiet.Patch(path+"/a", bed.Map{"metadata": bed.Map{"labels": bed.Map{"write": fmt.Sprint(write)}}})
		for _, next := range readers {
			if line := next(); !bytes.Contains(line, label(write)) {
				t.Fatalf("for write %d a reader got %.300s", write, line)
			}
		}
	}
	bed.WaitFor(t, "the history is within its limit", true, func() bool { return reportOf(proxy).Streams[0].HistoryBytes <= historyBytes })

	for write := range writes {
		if line := stalled(); !bytes.Contains(line, label(write)) {
			var event bed.Event
			bed.Check(t, json.Unmarshal(line, &event))
			expect(t, "the code of the event in place of write "+fmt.Sprint(write), event.Code(), http.StatusGone)
			return
		}
	}
	t.Errorf("the stalled consumer got everything, so something beside the history held it")
}
