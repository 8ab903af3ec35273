package cache

import (
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
)

func TestAWorkspaceThatIsMadeAgainIsFollowed(t *testing.T) {
	for name, notice := range map[string]func(*lab){
		"at a bookmark": (*lab).bookmark,
		"at a most-recent read": func(l *lab) {
			if page, err := l.cache.List(l.t.Context(), l.reader.request(url.Values{})); err == nil && len(page.Items) != 1 {
				l.t.Errorf("the list has %d objects", len(page.Items))
			}
		},
		"at a bookmark that could not be checked": func(l *lab) {
			l.own.before.Store(new(func() error { return errLinkDown }))
			l.bookmark()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := startLab(t, "https://kcp.example/clusters/root%3Ateam")
				l.model.put("old", "red")
				l.expect(`"ADDED"`, `"name":"old"`)
				l.model.recreate()
				l.expect(`"DELETED"`, `"name":"old"`)

				l.model.put("new", "red")
				notice(l)
				l.expect(`"ADDED"`, `"name":"new"`)
				l.model.put("later", "red")
				l.expect(`"ADDED"`, `"name":"later"`)
			})
		})
	}
}

func TestAnEmptyWorkspaceTakesBookmarksWithoutListingAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startLab(t, "https://kcp.example/clusters/root:team")
		l.model.remove("nothing") // which moves the version
		l.bookmark()
		if head, want := l.cache.streams()[0].store.Head(), l.model.current(); head != want {
			t.Errorf("the store is at %d, want %d", head, want)
		}
		if causes := testutil.CollectAndCount(l.counters.UpstreamLists); causes != 1 {
			t.Errorf("the stream listed for %d causes, want only its start", causes)
		}
	})
}

func TestTheEmptyListOfAStartingKCPDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startLab(t, "https://kcp.example/clusters/root:team")
		l.model.put("old", "red")
		l.expect(`"ADDED"`, `"name":"old"`)
		l.model.update(func() {
			l.model.version++
			l.model.expired, l.own.starting = l.model.version, true
			l.own.cuts++
		})
		time.Sleep(10 * time.Second)
		if page, err := l.cache.List(t.Context(), l.reader.request(url.Values{})); err == nil {
			t.Errorf("a most-recent list has %d objects", len(page.Items))
		}
		stream := l.cache.streams()[0]
		if version, err := stream.currentVersion(t.Context(), stream.store); err == nil {
			t.Errorf("version %d was believed", version)
		}
		if state, err := stream.fetch(t.Context(), l.reader.request(url.Values{})); err == nil {
			t.Errorf("a new watcher would begin with %d objects", len(state.Objects))
		}
		l.model.update(func() { l.own.starting = false })
		l.model.put("old", "blue")
		l.expect(`"MODIFIED"`, `"colour":"blue"`)
	})
}

func (l *lab) bookmark() {
	l.model.update(func() { l.model.bookmarks++ })
	synctest.Wait()
}

func TestTheWorkspaceComesFromTheServerOrTheRequest(t *testing.T) {
	for address, want := range map[string]string{
		"https://kcp.example/clusters/root:team/ ":                 "root:team",
		"https://kcp.example /clusters/root:team":                  "root:team",
		"https://kcp.example/services/apiexport/a/b/clusters/%2A ": "*",
		"https://kcp.example/services/apiexport/a/b /clusters/*":   "*",
		"https://proxy.example/k8s/clusters/arn:aws:eks:prod ":     "",
		"https://cluster.example:6443 ":                            "",
		" ":                                                        "",
	} {
		var c Cache
		var r Request
		c.opts.Server, r.Prefix, _ = strings.Cut(address, " ")
		if got := c.workspaceOf(r.Collection); got != want {
			t.Errorf("%q is in workspace %q, want %q", address, got, want)
		}
	}
}
