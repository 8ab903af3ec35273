package cli

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestTopNamesTheHeaviestAndItsBalanceIsWhatTheClusterGot(t *testing.T) {
	f := newFixture(t)
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	proxy := bed.StartProxy(t, link.Endpoint)
	user := f.reader()
	reader := proxy.Client(user).With("User-Agent", "reader/1")
	writer := proxy.Client(bed.Admin).With("User-Agent", "writer/1")
	written := 0
	for range 9 {
		written += len(writer.Must(http.MethodPost, f.path+"?dryRun=All", bed.ConfigMap("dry", "1")).Body)
	}
	f.watch(reader)
	f.watch(reader)
	reader.Get(f.path + "?resourceVersion=0")
	reader.Get(f.path + "?unknown=1")
	writer.With("User-Agent", "forwarded/1").Watch(f.path + "?unknown=1")
	for range 2 {
		reader.With("Authorization", "Bearer "+bed.UniqueName("wrong")).Do(http.MethodGet, "/api", nil)
	}

	want := regexp.MustCompile(fmt.Sprintf(`WHY
test admin writer/1 0 9 %[1]d 0 %[3]s \d+ write 9.*
test %[2]s reader/1 2 4 \d+ 2 %[3]s \d+ overhead \d+, dedicated 2, review 1, …
test <unidentified> reader/1 0 2 \d+ 0 %[3]s 2 non-resource 2
test admin forwarded/1 1 1 \d+ 0 %[3]s 1 unknown-parameter 1
$`, written, user.Name, `[\d.]+m?s [\d.]+m?s`))
	bed.Eventually(t, func() error {
		out := printReport(t, proxy, "top", "--total")
		open := link.Count(relay.Watches("").And(func(r relay.Request) bool { return r.Open }))
		balance := fmt.Sprintf("test 3 -> %d 16 -> %d ", open, link.Count(relay.Any))
		if !want.MatchString(out) || !strings.Contains(out, balance) {
			return fmt.Errorf("want %q and %s in\n%s", balance, want, out)
		}
		// No request is left out of the consumers' rows, so none of them can look cheaper than it is.
		upstream := 0
		for _, row := range regexp.MustCompile(`s (\d+) [a-z]`).FindAllStringSubmatch(out, -1) {
			n, _ := strconv.Atoi(row[1])
			upstream += n
		}
		if upstream != link.Count(relay.Any) {
			return fmt.Errorf("the rows add up to %d requests, and not %d, in\n%s", upstream, link.Count(relay.Any), out)
		}
		return nil
	})
	bed.Contains(t, string(proxy.Admin.Get("/status").Body), `"cached":{"minute":3,"total":3}`,
		`{"reason":"unknown-parameter","requests":{"minute":1,"total":1}}],"overhead":{"minute":`)
	lacks(t, printReport(t, proxy, "top", "--user", user.Name), "admin")
	bed.Contains(t, printReport(t, proxy, "status", "clusters", "--user=nobody"), "test ready cache 1 3 ")
}

func TestTopHasOneRowForAConsumerOfSeveralClustersWithItsLatency(t *testing.T) {
	f := newFixture(t)
	const delay = 250 * time.Millisecond
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	link.Use(slowed(relay.Path(f.path+"/first"), delay))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("near", bed.Reader), bed.KubeContext{Name: "far", Endpoint: link.Endpoint, User: bed.Reader}),
		Args:       []string{"--all-contexts"},
	})
	for _, cluster := range []string{"near", "near", "near", "near", "far"} {
		bed.NewClient(t, proxy.Endpoint.Cluster(cluster), bed.Admin).With("User-Agent", "argo/1").Get(f.path + "/first")
	}
	var row []string
	bed.Eventually(t, func() error {
		out := printReport(t, proxy, "top")
		if row = regexp.MustCompile(`WHY\n2 clusters admin argo/1 0 5 \d+ 0 (\S+) (\S+) .*\n$`).FindStringSubmatch(out); row == nil {
			return fmt.Errorf("want one row in\n%s", out)
		}
		return nil
	})
	if parseDuration(t, row[1]) >= delay || parseDuration(t, row[2]) < delay {
		t.Errorf("one request in five took %v, but the row is %s", delay, row[0])
	}
}
