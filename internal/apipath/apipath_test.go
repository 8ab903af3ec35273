package apipath

import (
	"fmt"
	"testing"
)

func TestPathsAreReadAsTheServerReadsThem(t *testing.T) {
	// Prefix, group, version, namespace, resource, name and subresource.
	for path, want := range map[string]string{
		"/api/v1/pods": "||v1||pods||",
		"/apis/apps/v1/namespaces/n/deployments/d/scale":  "|apps|v1|n|deployments|d|scale",
		"/api/v1/namespaces/n":                            "||v1||namespaces|n|",
		"/api/v1/namespaces/n/finalize":                   "||v1||namespaces|n|finalize",
		"/api/v1/watch/namespaces/n/pods":                 "||v1|n|pods||",
		"/clusters/root%3Aa/api/v1/pods":                  "/clusters/root:a||v1||pods||",
		"/services/apiexport/c/e/clusters/%2A/apis/g/v/r": "/services/apiexport/c/e/clusters/*|g|v||r||",
		"/apis/g/v/clusters/c":                            "|g|v||clusters|c|",
	} {
		target, isResource := Parse(path)
		got := fmt.Sprintf("%s|%s|%s|%s|%s|%s|%s", target.Prefix, target.Group, target.Version, target.Namespace, target.Resource, target.Name, target.Subresource)
		if got != want || !isResource || !target.Plain {
			t.Errorf("%s is %+v, want %s", path, target, want)
		}
	}
	for _, path := range []string{"", "/", "/api/v1", "/apis/g/v", "/clusters/c", "/clusters/c/version", "/openapi/v3/apis/g/v"} {
		if target, isResource := Parse(path); isResource {
			t.Errorf("%q is the resource %+v", path, target)
		}
	}
}

func TestAPathThatAServerMightReadOtherwiseIsNotPlain(t *testing.T) {
	for _, path := range []string{
		"/api/v1/pods/", "//api/v1/pods", "/apis//v1/pods", "/api/v1/%70ods", "/api/v1/pods;x", "/api/v1/namespaces/../pods",
		"/clusters/../api/v1/pods", "/clusters/a%2Fb/api/v1/pods", "api/v1/pods",
		"/apis/g/v/proxy", "/apis/g/v/namespaces/n/watch", "/api/v1/proxy/namespaces/n/pods/p",
	} {
		if target, _ := Parse(path); target.Plain {
			t.Errorf("%s is plain", path)
		}
	}
}
