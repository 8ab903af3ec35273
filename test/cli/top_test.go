package cli

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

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
test admin writer/1 0 9 %d 0 0%% \d+ write 9.*
test %s reader/1 2 4 \d+ 2 75%% \d+ dedicated 2, review 1, unknown-parameter 1
test <unidentified> reader/1 0 2 \d+ 0 0%% 2 non-resource 2
test admin forwarded/1 1 1 \d+ 0 0%% 1 unknown-parameter 1
$`, written, user.Name))
	bed.Eventually(t, func() error {
		out := printReport(t, proxy, "top", "--total")
		open := link.Count(relay.Watches("").And(func(r relay.Request) bool { return r.Open }))
		balance := fmt.Sprintf("test 3 -> %d 16 -> %d ", open, link.Count(relay.Any))
		if !want.MatchString(out) || !strings.Contains(out, balance) {
			return fmt.Errorf("want %q and %s in\n%s", balance, want, out)
		}
		return nil
	})
	lacks(t, printReport(t, proxy, "top", "--user", user.Name), "admin")
	bed.Contains(t, printReport(t, proxy, "status", "clusters", "--user=nobody"), "test ready cache 1 3 ")
}
