package differential_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var roles = kind{apiVersion: "rbac.authorization.k8s.io/v1", name: "Role", resource: "roles"}

func TestPagesComeFromOneSnapshotAndAnybodyCanFinishThem(t *testing.T) {
	t.Parallel()
	r, replica := start(t), start(t)
	home := r.direct.NewNamespace()
	other := r.direct.CreateNamespace(home + "-b")
	r.fill(t, roles, roles.path(other), "x")
	r.direct.Create(roles.path(home), roles.object("b", "db"))
	// A role's name may hold what JSON must escape in a token.
	r.fill(t, roles, roles.path(home), "c", "a.b", "a-b", "a", `a<"é>`)

	for i, path := range []string{roles.path(home), roles.path(home) + "?labelSelector=tier=web", roles.path(""), roles.path("") + "?labelSelector=tier"} {
		for j, f := range cachedFormats {
			now := r.direct.Patch(roles.path(home)+"/a", roles.object("a", "web")).ResourceVersion
			r.proxied.awaitVersion(t, f, path, now)
			replica.proxied.awaitVersion(t, f, path, now)
			limit := fmt.Sprint("limit=", 1+(i+j)%3+i/2)
			got := r.proxied.list(t, f, query(path, limit, notOlderThan+now))
			version := listMeta(t, got).ResourceVersion
			want := r.direct.list(t, f, query(path, limit, exactly+version))

			r.direct.Delete(roles.path(home) + "/c")
			r.direct.Patch(roles.path(home)+"/b", roles.object("b", "db"))
			r.proxied.awaitVersion(t, f, path, r.direct.Create(roles.path(home), roles.object("c", "web")).ResourceVersion)

			for pages := 1; ; pages++ {
				what := fmt.Sprintf("%s %s %s, page %d", f.name, path, limit, pages)
				expectOrigin(t, what, got, shared)
				expectSameList(t, what, got, want)
				expectEqual(t, what+": version", listMeta(t, got).ResourceVersion, version)
				token := listMeta(t, got).Continue
				if token == "" || t.Failed() {
					expectEqual(t, what+": there were several pages", pages > 1, true)
					break
				}
				next := query(path, limit, "continue="+token)
				got, want = r.proxied.list(t, f, next), r.direct.list(t, f, query(path, limit, "continue="+listMeta(t, want).Continue))
				elsewhere := replica.proxied.list(t, f, next)
				expectOrigin(t, what+", on a replica", elsewhere, "forward/foreign-page")
				expectSameAnswer(t, what+", on a replica", elsewhere, want)
				expectSameAnswer(t, what+", on the cluster", r.direct.list(t, f, next), want)
			}
		}
	}

	var keys []string
	for _, item := range r.proxied.List(roles.path("") + "?resourceVersion=0&labelSelector=tier=web").Items {
		keys = append(keys, item.Key())
	}
	if want := []string{other + "/x", home + "/a", home + "/a-b", home + "/a.b", home + `/a<"é>`, home + "/c"}; !slices.Equal(keys, want) {
		t.Errorf("got the order %q, want %q", keys, want)
	}
}

func TestTheRestOfAListComesWithoutALimitAndTheClustersTokenGoesToTheCluster(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "a", "b", "c", "d")
	ours := r.proxied.List(query(path, "limit=1", notOlderThan+now)).Metadata
	expectEqual(t, "remainingItemCount", *ours.RemainingItemCount, 3)
	theirs := r.direct.List(query(path, "limit=1")).Metadata
	for token, want := range map[string]string{ours.Continue: shared, theirs.Continue: "forward/foreign-page"} {
		rest := query(path, "continue="+url.QueryEscape(token))
		got := r.proxied.Get(rest)
		expectOrigin(t, rest, got, want)
		expectSameAnswer(t, rest, got, r.direct.Get(rest))
	}
}

func TestEventsArePagedAtVersionZeroAsTheServerPagesThem(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	events := kind{apiVersion: "v1", name: "Event", resource: "events", body: bed.Map{"involvedObject": bed.Map{"namespace": namespace}}}
	r.fill(t, events, events.path(namespace), "a", "b", "c")
	for _, apiVersion := range []string{"v1", "events.k8s.io/v1"} {
		path := query(bed.Collection(apiVersion, "events", namespace), "resourceVersion=0&limit=2")
		got := r.proxied.list(t, protobuf, path)
		expectOrigin(t, path, got, shared)
		expectSameList(t, path, got, r.direct.list(t, protobuf, path))
	}
}

func TestAnUpstreamListThatExpiresMidwayIsNeverServedInPart(t *testing.T) {
	t.Parallel()
	const count = 1010
	r := start(t)
	path := r.seed(t, count)
	expireThirdPage := func() {
		later := relay.Lists("podtemplates").With("continue")
		second := later.First(1)
		r.link.Use(relay.Answer(later.And(func(request relay.Request) bool { return !second(request) }).First(1), http.StatusGone))
	}

	expireThirdPage()
	got := r.proxied.list(t, protobuf, query(path, "resourceVersion=0"))
	expectOrigin(t, path, got, shared)
	expectClusterAtItsVersion(t, r.direct, protobuf, path, got)
	expectEqual(t, "upstream lists", r.link.Count(relay.FullLists("podtemplates")), 2)

	// A dedicated watch has passed the first pages on, and so has to say that they are not all.
	r = start(t, "--no-cache=podtemplates")
	expireThirdPage()
	expectExpired(t, "a dedicated streaming list", r.proxied.Watch(query(path, streaming)))
}
