package core_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func consumersAre(proxy *bed.Proxy, want int) error {
	if got := reportOf(proxy).Consumers; len(got) != want {
		return fmt.Errorf("the consumers are %v, want %d", got, want)
	}
	return nil
}

func TestWatchesPastALimitAreRefusedUntilOneEnds(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--max-watches=4", "--max-watches-per-identity=3")
	user, _ := f.reader()
	greedy, modest := proxy.Client(bed.Admin), proxy.Client(user)
	refused := func(client *bed.Client, flag string) {
		t.Helper()
		watch := tryWatch(t, client, f.configMaps)
		if isStatus(t, watch.Response, http.StatusTooManyRequests, flag); watch.Header.Get("Retry-After") == "" {
			t.Error("there is no Retry-After")
		}
	}

	pair, forwarded := f.watchBoth(greedy), f.watchFrom("forward", greedy, f.configMaps+"?pretty=false")
	refused(greedy, "--max-watches-per-identity")
	last := modest.Watch(f.configMaps)
	refused(modest, "4 watches are open")
	greedy.Get(f.configMaps)
	f.deliver(f.configMaps, pair.shared, forwarded, last)

	forwarded.Close()
	bed.WaitFor(t, "the answer to a new watch", http.StatusOK, func() int { return tryWatch(t, greedy, f.configMaps).Code })
}

func TestPastMaxStreamsIdleOnesGoAndThenWatchesAreDedicated(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--max-streams=1")
	client, second := proxy.Client(bed.Admin), bed.ConfigMaps(f.admin.NewNamespace())
	bed.WaitFor(t, "a list's source", "cache", func() string { return client.Get(second + "?" + anyVersion).Source() })

	var first *bed.Watch
	bed.WaitFor(t, "the first watch's source", "cache", func() string { // the list lets go of its stream just after its answer
		first = client.Watch(f.configMaps + "?" + anyVersion)
		return first.Source()
	})
	beyond, list := f.watchFrom("dedicated", client, second), client.Get(second+"?"+anyVersion)
	if streams := reportOf(proxy).Streams; beyond.Reason() != "too-many-streams" || list.Reason() != "too-many-streams" || len(streams) != 1 {
		t.Errorf("the reasons are %q and %q, and the streams %v", beyond.Reason(), list.Reason(), streams)
	}
	f.deliver(f.configMaps, first)
	f.deliver(second, beyond)
}

func TestAnOversizedSelectorIsRefused(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--max-selector-bytes=1Ki")
	client := proxy.Client(bed.Admin)
	terms := func(n int) string { return f.configMaps + "?labelSelector=" + strings.Repeat("a,", n) + "a" }
	client.Get(terms(511))
	isStatus(t, get(client, terms(512)), http.StatusRequestURITooLong, "--max-selector-bytes", "1024")
	isStatus(t, tryWatch(t, client, terms(512)).Response, http.StatusRequestURITooLong)
}

// bulky returns a ConfigMap of about that many KiB.
func bulky(name string, kib int) bed.Map { return bed.ConfigMap(name, strings.Repeat("x", kib<<10)) }

func TestAConsumerThatStopsReadingIsDroppedAndTheOthersGoOn(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--stalled-consumer-timeout=3s", "--write-loop=off")
	client := proxy.Client(bed.Admin)
	f.admin.Must(http.MethodPost, f.configMaps, bulky("bulk", 900))
	for _, protocol := range []bed.Protocol{bed.HTTP2, bed.HTTP1} {
		unread, err := client.Over(protocol).Open(t.Context(), http.MethodGet, f.configMaps+"?watch=true&"+anyVersion, nil)
		bed.Check(t, err)
		defer unread.Body.Close()
	}
	witness := f.watchFrom("cache", client, f.configMaps+"?fieldSelector=metadata.name!%3Dbulk&"+anyVersion)

	// Twice what an HTTP/2 window or a loopback socket holds.
	for i := range 10 {
		f.admin.Must(http.MethodPatch, f.configMaps+"/bulk", bed.Map{"data": bed.Map{"round": fmt.Sprint(i)}})
	}
	f.deliver(f.configMaps, witness)
	waitMetric(t, proxy, 2, "watchproxy_watches_ended_total", "cause=stalled")
	bed.Eventually(t, func() error { return consumersAre(proxy, 1) })
	f.deliver(f.configMaps, witness)
}

func TestPastMaxCacheBytesNothingFailsAndTheCacheRecovers(t *testing.T) {
	f := newFixture(t)
	const limit = 300 << 10
	proxy := bed.StartProxy(t, f.Endpoint, fmt.Sprint("--max-cache-bytes=", limit), "--max-backoff=100ms")
	client := proxy.Client(bed.Admin)
	filled := func(namespace string, kib int) string {
		f.admin.Must(http.MethodPost, bed.ConfigMaps(namespace), bulky("bulk", kib))
		return namespace
	}
	reasonFor := func(namespace string) string {
		return client.Get(bed.ConfigMaps(namespace) + "?" + anyVersion).Reason()
	}
	holds := func(namespaces ...string) {
		t.Helper()
		bed.Eventually(t, func() error {
			report := reportOf(proxy)
			var live []string
			for _, stream := range report.Streams {
				if stream.State == "live" {
					live = append(live, stream.Namespace)
				}
			}
			if slices.Sort(live); !slices.Equal(live, slices.Sorted(slices.Values(namespaces))) || report.CacheBytes > limit {
				return fmt.Errorf("%d bytes are held, in %v; want %q", report.CacheBytes, report.Streams, namespaces)
			}
			return nil
		})
	}
	watch := f.watchFrom("cache", client, bed.ConfigMaps(filled(f.namespace, 100)))
	watch.Expect(bed.Added, "bulk")

	idle, newer, huge := filled(f.admin.NewNamespace(), 120), filled(f.admin.NewNamespace(), 120), filled(f.admin.NewNamespace(), 400)
	for _, namespace := range []string{idle, newer} {
		if reason := reasonFor(namespace); reason != "shared" {
			t.Errorf("a list that fits was answered as %q", reason)
		}
		holds(f.namespace, namespace)
	}

	beyond := f.watchFrom("dedicated", client, bed.ConfigMaps(huge))
	if beyond.Expect(bed.Added, "bulk"); reasonFor(huge) != "cache-full" || beyond.Reason() != "cache-full" {
		t.Errorf("what doesn't fit was answered as %q and %q", reasonFor(huge), beyond.Reason())
	}
	f.deliver(bed.ConfigMaps(huge), beyond)
	beyond.Close()

	f.admin.Must(http.MethodPost, f.configMaps, bulky("too-much", 400))
	watch.Expect(bed.Added, "too-much")
	holds()
	f.deliver(f.configMaps, watch)

	f.admin.Delete(f.configMaps + "/too-much")
	watch.Expect(bed.Deleted, "too-much")
	if reason := reasonFor(idle); reason != "shared" {
		t.Errorf("with room again, a list was answered as %q", reason)
	}
	f.deliver(f.configMaps, watch)
}

func TestMadeUpNamesAndBadTokensLeaveNothingBehind(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--access-log", "--write-loop-resource-limit=1")
	admin, nobody := proxy.Client(bed.Admin), proxy.Client(f.NewUser())
	const rounds = 12
	invent := func() {
		word := bed.UniqueName("madeup")
		for _, path := range []string{
			"/api/v1/" + word, "/apis/" + word + "/v1/things", "/apis/apps/" + word + "/deployments", "/" + word,
			"/clusters/" + word + "/api/v1/pods", "/k8s/clusters/" + word + "/api/v1/pods", bed.Collection("v1", "podtemplates", word),
		} {
			get(admin, path+"?"+anyVersion)
			tryWatch(t, admin, path+"?"+anyVersion).Close()
		}
		admin.Do(http.MethodPost, "/api/v1/"+word, named(word))
		admin.Do(strings.ToUpper(word), f.configMaps, nil)
		get(nobody, bed.ConfigMaps(word))
		stranger := admin.With("Authorization", "Bearer "+word)
		get(stranger, f.configMaps)
		stranger.Do(http.MethodPost, f.configMaps, named(word))
	}
	series := func() int { return strings.Count(string(proxy.Metrics()), "\nwatchproxy_") }

	for range 6 {
		invent()
	}
	before := series()
	for range rounds {
		invent()
	}
	bed.Eventually(t, func() error {
		shown := strings.ToLower(string(proxy.Admin.Get("/status").Body) + string(proxy.Metrics()))
		if at := strings.Index(shown, "madeup"); at >= 0 {
			return fmt.Errorf("a made-up name stays: %.400s", shown[max(0, at-200):])
		}
		return consumersAre(proxy, 0)
	})
	if report := reportOf(proxy); series()-before >= rounds || len(report.Streams) != 1 || len(report.WriteLoops) != 0 {
		t.Errorf("%d series became %d, and the status is %+v", before, series(), report)
	}
}
