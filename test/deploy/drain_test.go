package deploy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// ending is how and when a watch ended.
type ending struct {
	events []bed.Event
	err    error
	at     time.Time
}

func awaitEnd(watch *bed.Watch) (e ending) {
	for {
		event, err := watch.Poll(bed.Patience)
		if err != nil {
			e.err, e.at = err, time.Now()
			return e
		}
		e.events = append(e.events, event)
	}
}

func TestADrainingReplicaHandsItsConsumersOver(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	path := bed.ConfigMaps(admin.NewNamespace())
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	replicas := startReplicas(t, link.Endpoint, "--shutdown-grace-period=2m")
	leaving, staying := replicas[0], replicas[1]

	// Even watches take bookmarks. None sees the newest write, so only a bookmark tells them of it.
	selected, client := path+"?labelSelector=seen", leaving.Client(bed.Admin)
	// This one is first, so that the others share its stream: a stream with their selector would miss that write too.
	everything := expectSource(t, client, path, "cache")
	watches := make([]*bed.Watch, 100)
	for n := range watches {
		watches[n] = expectSource(t, client, selected+fmt.Sprint("&allowWatchBookmarks=", n%2 == 0), "cache")
	}
	admin.Create(path, bed.ConfigMap("before", "1", "seen=yes"))
	newest := admin.Create(path, bed.ConfigMap("unseen", "1"))
	everything.Take(2)
	for _, watch := range watches {
		watch.Expect(bed.Added, "before")
	}
	var page bed.List
	answer := client.Get(path + "?limit=1&resourceVersionMatch=NotOlderThan&resourceVersion=" + newest.ResourceVersion)
	if answer.Decode(t, &page); answer.Source() != "cache" || page.Metadata.Continue == "" {
		t.Fatalf("no first page came from the cache (%s): %s", answer.Reason(), answer.Body)
	}

	release := make(chan struct{})
	written := link.HoldWrite(client, path, bed.ConfigMap("during", "1", "seen=yes"), release)
	endings := make([]ending, len(watches))
	var readers sync.WaitGroup
	for n, watch := range watches {
		readers.Go(func() { endings[n] = awaitEnd(watch) })
	}
	leaving.Signal(syscall.SIGTERM)
	readers.Wait()

	expectCode(t, leaving.Admin, http.MethodGet, "/readyz", http.StatusServiceUnavailable)
	close(release)
	bed.Check(t, <-written)
	if code := leaving.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}

	var resumeAt []string
	for n, e := range endings {
		switch bookmarks := slices.DeleteFunc(slices.Clone(e.events), func(e bed.Event) bool { return e.Type != bed.Bookmark }); {
		case !errors.Is(e.err, io.EOF) || len(bookmarks) != len(e.events) || (len(bookmarks) > 0) != (n%2 == 0):
			t.Fatalf("watch %d ended with %v and %v", n, e.events, e.err)
		case len(bookmarks) > 0:
			resumeAt = append(resumeAt, bookmarks[len(bookmarks)-1].Object.ResourceVersion)
		}
	}
	// The ends are planned over seconds. A busy machine can delay the first, but not by that much.
	slices.SortFunc(endings, func(a, b ending) int { return a.at.Compare(b.at) })
	if spread := endings[len(endings)-1].at.Sub(endings[0].at); spread < 300*time.Millisecond {
		t.Errorf("all watches ended within %v", spread)
	}

	slices.Sort(resumeAt)
	for _, version := range slices.Compact(resumeAt) {
		if number(t, version) < number(t, newest.ResourceVersion) {
			t.Errorf("a last bookmark is at %s, before %v", version, newest)
		}
		for _, next := range []*bed.Client{staying.Client(bed.Admin), admin} {
			next.Watch(selected+"&resourceVersion="+version).Expect(bed.Added, "during")
		}
	}
	rest := path + "?limit=10&continue=" + url.QueryEscape(page.Metadata.Continue)
	for name, next := range map[string]*bed.Client{"the other replica": staying.Client(bed.Admin), "the cluster": admin} {
		if names := append(page.Names(), next.List(rest).Names()...); !slices.Equal(names, []string{"before", "unseen"}) {
			t.Errorf("a list that %s finished has %q", name, names)
		}
	}
}

func number(t *testing.T, version string) int {
	t.Helper()
	n, err := strconv.Atoi(version)
	bed.Check(t, err)
	return n
}
