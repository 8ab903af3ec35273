// Package apipath_test compares the proxy's reading of a path with the API server's, on which authorization rests.
//
// It is a module of its own, so that no other module takes on the requirements of k8s.io/apiserver.
package apipath_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

// reading is what an authorizer is told about a GET.
type reading struct {
	IsResource, IsWatch                                    bool
	Group, Version, Namespace, Resource, Name, Subresource string
}

// serversReading reads an escaped path as kube-apiserver does.
func serversReading(path string) (reading, error) {
	u, err := url.ParseRequestURI(path)
	if err != nil {
		return reading{}, err
	}
	factory := request.RequestInfoFactory{
		APIPrefixes:          sets.NewString("api", "apis"),
		GrouplessAPIPrefixes: sets.NewString("api"),
	}
	info, err := factory.NewRequestInfo(&http.Request{Method: http.MethodGet, URL: u})
	if err != nil || !info.IsResourceRequest {
		return reading{}, err
	}
	return reading{
		IsResource: true, IsWatch: info.Verb == "watch", Group: info.APIGroup, Version: info.APIVersion,
		Namespace: info.Namespace, Resource: info.Resource, Name: info.Name, Subresource: info.Subresource,
	}, nil
}

func proxysReading(target apipath.Target) reading {
	r := reading{
		IsResource: true, IsWatch: target.LegacyWatch, Group: target.Group, Version: target.Version,
		Namespace: target.Namespace, Resource: target.Resource, Name: target.Name, Subresource: target.Subresource,
	}
	// The server counts a Namespace as being in itself. The proxy leaves single objects to the server.
	if r.Resource == "namespaces" && r.Namespace == "" {
		r.Namespace = r.Name
	}
	return r
}

func expectServerReads(t *testing.T, path string, want reading) {
	t.Helper()
	if got, err := serversReading(path); err != nil || got != want {
		t.Errorf("%s:\n the proxy reads %+v\nthe server reads %+v, with error %v", path, want, got, err)
	}
}

func expectAgreement(t *testing.T, path string) {
	t.Helper()
	target, isResource := apipath.Parse(path)
	if !target.Plain {
		return // The proxy forwards it, and the server decides.
	}
	if target.Prefix != "" {
		// A server without workspaces sees no resource here. kcp takes the prefix off first.
		expectServerReads(t, path, reading{})
		_, path = apipath.SplitPrefix(path)
		target.Prefix = ""
	}
	if !isResource {
		if path != "" {
			expectServerReads(t, path, reading{})
		}
		return
	}
	expectServerReads(t, path, proxysReading(target))
	if target.Name != "" {
		return
	}
	// The proxy writes paths too: that of the collection, and that for all namespaces, whose stream can serve it.
	for _, namespace := range []string{target.Namespace, ""} {
		collection := apipath.Target{Collection: target.Collection}
		collection.Namespace = namespace
		expectServerReads(t, collection.Path(), proxysReading(collection))
	}
}

func FuzzAPlainPathMeansTheSameToTheServer(f *testing.F) {
	for _, seed := range []string{
		"/version", "/api/v1", "/apis/apps/v1", "/api/v1/pods", "/api/v1/namespaces/n/pods/p/proxy/a/b",
		"/apis/apps/v1/namespaces/n/deployments/d/scale", "/api/v1/namespaces/n/finalize",
		"/api/v1/watch/namespaces/n/pods", "/api/v1/proxy/namespaces/n/pods/p", "/apis/g/v/clusters/c",
		"/clusters/root%3Ateam/api/v1/pods", "/services/apiexport/c/e/clusters/%2A/apis/g/v/r",
		"/api/v1/namespaces/a%2Fpods", "/api/v1/namespaces/../pods", "/api/v1/namespaces//pods", "/api/v1/pods/",
	} {
		f.Add(seed)
	}
	f.Fuzz(expectAgreement)
}

// A fuzzer is slow to guess whole words, so this tries those that either side gives a meaning in every order.
func TestEveryShortPathOfSpecialWordsMeansTheSameToTheServer(t *testing.T) {
	const depth = 5
	words := strings.Fields("watch proxy namespaces status finalize clusters other")
	var extend func(path string, left int)
	extend = func(path string, left int) {
		expectAgreement(t, path)
		if left == 0 || t.Failed() {
			return
		}
		for _, word := range words {
			extend(path+"/"+word, left-1)
		}
	}
	extend("/api/v1", depth)
	extend("/apis/g", depth)
	extend("/clusters/c/apis/g/v", depth-1)
}
