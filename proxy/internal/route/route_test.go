package route

import (
	"net/http"
	"net/url"
	"testing"
)

func TestAPathReachesTheClusterThatItNamesWithTheRestUnchanged(t *testing.T) {
	table := &Table[string]{ByName: map[string]*string{}}
	for _, name := range []string{"a", "a/b", "a/api"} {
		table.ByName[name] = &name
	}
	table = table.Next(map[string]*string{"a/gone": new("gone")}, "").Next(table.ByName, "")
	table.AtRoot = new("root")
	var got [2]string
	current := func() *Table[string] { return table }
	router := NewRouter(current, func(_ http.ResponseWriter, _ *http.Request, to Route[string]) {
		got = [2]string{"", to.Path}
		if to.Cluster != nil {
			got[0] = *to.Cluster
		}
	})
	for path, want := range map[string][2]string{
		"/k8s/clusters/a":                              {"a", "/"},
		"/k8s/clusters/a/b/version":                    {"a/b", "/version"},
		"/k8s/clusters/a%2Fb/api/v1":                   {"a/b", "/api/v1"},
		"/k8s/clusters/a/api/v1":                       {"a", "/api/v1"},
		"/k8s/clusters/a%2Fapi/api/v1":                 {"a/api", "/api/v1"},
		"/k8s/clusters/a/api/../x%2F|":                 {"a", "/api/../x%2F|"},
		"/k8s/clusters/a/gone/metrics":                 {"", "/metrics"},
		"/k8s/clusters/a/never/api/v1":                 {"", "/api/v1"},
		"/k8s/clusters/a/b/c/d/version":                {"", "/version"},
		"/k8s/clusters/a/metrics":                      {"a", "/metrics"},
		"/k8s/clusters/a/views/mine/api/v1":            {"a", "/views/mine/api/v1"},
		"/k8s/clusters/a/b/views/api/api":              {"a/b", "/views/api/api"},
		"/k8s/clusters/a//api":                         {"a", "//api"},
		"/k8s/clusters/a/logs/api/x":                   {"a", "/logs/api/x"},
		"/k8s/clusters/a/k8s/clusters/c/api":           {"a", "/k8s/clusters/c/api"},
		"/k8s/clusters/a/id/0123456789-0-0-0":          {"a", "/"},
		"/k8s/clusters/a/b/id/0123456789-0-0-0/api/v1": {"a/b", "/api/v1"},
		"/k8s/clusters/a/id/0123456789-0-0-0/eu/api":   {"", "/api"},
		"/k8s/clusters/a/id/0123456789-0/api":          {"", "/api"},
		"/k8s/clusters/b/api":                          {"", "/api"},
		"/k8s/clusters/%zz//":                          {"", "//"},
		"/k8s%2Fclusters/a/|":                          {"root", "/k8s%2Fclusters/a/|"},
		"//api":                                        {"root", "//api"},
	} {
		router.ServeHTTP(nil, &http.Request{URL: &url.URL{RawPath: path}})
		if got != want {
			t.Errorf("%s goes to %q, want %q", path, got, want)
		}
	}
}
