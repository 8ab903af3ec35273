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

// lines opens a watch on a connection of its own. It parses nothing, and takes in little until it is asked for a line.
func lines(t *testing.T, proxy *bed.Proxy, path string) func() []byte {
	t.Helper()
	transport := proxy.Transport(t, bed.Admin, bed.HTTP2)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL+path, nil)
	bed.Check(t, err)
	request.Header.Set("Authorization", "Bearer "+bed.Admin.Token)
	response, err := transport.RoundTrip(request)
	bed.Check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	expect(t, "the status of "+path, response.StatusCode, http.StatusOK)
	reader := bufio.NewReader(response.Body)
	return func() []byte {
		t.Helper()
		line, err := reader.ReadBytes('\n')
		bed.Check(t, err)
		return line
	}
}

func TestAConsumerThatStopsReadingCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	const writes, size, historyBytes = 32, 32 << 10, 128 << 10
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
	for write := range writes {
		direct.Patch(path+"/a", bed.Map{"metadata": bed.Map{"labels": bed.Map{"write": fmt.Sprint(write)}}})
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
