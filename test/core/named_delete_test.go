package core_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestDeletingACollectionThroughAViewSparesWhatItHides(t *testing.T) {
	v := newViewFile(t, `listed: {namespaces: [$a]}, picked: {namespace-selector: team=$team,
		label-selectors: {configmaps: name=y}, field-selectors: {secrets: "type!=example.com/y"}}`)
	v.label(v.c, true)
	proxy := bed.StartProxy(t, v.Endpoint, v.flags()...)
	listed, picked := v.client(proxy.Endpoint, "listed"), v.client(proxy.Endpoint, "picked")
	deleteLeaves := func(view *bed.Client, collection, query string, want ...string) {
		t.Helper()
		view.Must(http.MethodDelete, collection+query, nil)
		if got := v.admin.List(collection).Names(); !slices.Equal(got, want) {
			t.Errorf("deleting %s%s left %v, want %v", collection, query, got, want)
		}
	}
	deleteLeaves(listed, bed.ConfigMaps(v.b), "", "x", "y")
	deleteLeaves(listed, bed.ConfigMaps(v.b), "?labelSelector=name%3Dx", "x", "y")
	deleteLeaves(listed, bed.ConfigMaps(v.a), "")
	deleteLeaves(picked, bed.ConfigMaps(v.d), "", "x", "y")
	deleteLeaves(picked, bed.ConfigMaps(v.c), "?labelSelector=name%3Dx", "x", "y")
	deleteLeaves(picked, bed.ConfigMaps(v.c), "", "x")
	deleteLeaves(picked, bed.Secrets(v.c), "", "y")

	for _, path := range []string{bed.ConfigMaps(v.b) + "/", bed.ConfigMaps(v.b) + "?a=%zz"} {
		isStatus(t, listed.Do(http.MethodDelete, path, nil), http.StatusBadRequest, "can't narrow")
	}
	for _, user := range []bed.User{bed.Admin, v.tenant, bed.Stranger} {
		for _, path := range []string{allConfigMaps, allNamespaces, "/api/v1/none", bed.Secrets(v.d)} {
			got := bed.NewClient(t, proxy.View("listed"), user).Do(http.MethodDelete, path, nil)
			if want := v.Client(user).Do(http.MethodDelete, path+"?dryRun=All", nil); got.Code != want.Code {
				t.Errorf("%s deleting %s: got %d %.200s, want %d", user.Name, path, got.Code, got.Body, want.Code)
			}
		}
	}
	for _, collection := range []string{bed.ConfigMaps(v.b), bed.Secrets(v.d)} {
		if got := v.admin.List(collection).Names(); len(got) != 2 {
			t.Errorf("%s has only %v", collection, got)
		}
	}
}
