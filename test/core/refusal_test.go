package core_test

import (
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestARefusedReadCostsTheClusterOneRequest(t *testing.T) {
	const tries = 5
	const streaming = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	for name, c := range map[string]struct {
		resource, query string
		// others are reading too, so the first try is reviewed.
		others bool
	}{
		"a list":                       {"configmaps", "limit=500", false},
		"a list at any version":        {"configmaps", anyVersion, false},
		"a streaming list":             {"configmaps", streaming, false},
		"a dedicated watch":            {"secrets", "watch=true&resourceVersion=1", false},
		"a list of a shared stream":    {"configmaps", anyVersion, true},
		"a most-recent list of one":    {"configmaps", "limit=500", true},
		"a watch of a shared stream":   {"configmaps", streaming, true},
		"a list of a missing resource": {"nothings", "limit=500", false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			link, user := f.relay(), f.NewUser()
			proxy := bed.StartProxy(t, link.Endpoint)
			collection := bed.Collection("v1", c.resource, f.namespace)
			path, extra := collection+"?"+c.query, 0
			f.admin.Grant(user, f.namespace, bed.Read("nothings"))
			if c.others || c.resource == "nothings" { // whose answer is not a Status
				extra = 1
			}
			if c.others {
				for range 2 {
					other, _ := f.userWith(bed.Read(c.resource))
					f.watchFrom("cache", proxy.Client(other), collection+"?"+anyVersion)
				}
			}

			want := get(f.Client(user), path)
			for range tries {
				if got := get(proxy.Client(user), path); got.Code != want.Code || string(got.Body) != string(want.Body) {
					t.Errorf("got %d %s, want %d %s", got.Code, got.Body, want.Code, want.Body)
				}
			}
			if sent := link.Count(from(user)) - link.Count(selfReviews.And(from(user))); sent > tries+extra {
				t.Errorf("%d tries cost %d requests", tries, sent)
			}

			if want.Code == http.StatusForbidden {
				f.admin.Grant(user, f.namespace, bed.Read(c.resource))
				response, err := proxy.Client(user).Open(t.Context(), http.MethodGet, path, nil)
				bed.Check(t, err)
				if response.Body.Close(); response.StatusCode != http.StatusOK {
					t.Errorf("with the right, it got %d", response.StatusCode)
				}
			}
		})
	}
}
