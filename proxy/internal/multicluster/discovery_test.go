package multicluster

import (
	"net/http"
	"strings"
	"testing"
)

func TestOneClusterWithoutAggregatedDiscoveryGivesAllTheOlderForm(t *testing.T) {
	inRig(t, func(r *rig) {
		groups := func(name, version string) http.HandlerFunc {
			return saying(`{"kind":"APIGroupList","groups":[{"name":"` + name + `","versions":[{"version":"` +
				version + `"}],"preferredVersion":{"version":"` + version + `"}}]}`)
		}
		r.a.fail(func(w http.ResponseWriter, in *http.Request) {
			if strings.Contains(in.Header.Get("Accept"), aggregatedKind) {
				saying(`{"kind":"APIGroupDiscoveryList"}`)(w, in)
				return
			}
			groups("one", "v2")(w, in)
		})
		r.b.fail(groups("one", "v1"))
		r.c.fail(groups("two", "v1"))
		r.header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json")
		body := strings.ReplaceAll(r.get("/apis").body, `"groupVersion":"",`, "")
		r.contains(body, `"kind":"APIGroupList"`, `"name":"two"`,
			`"name":"one","versions":[{"version":"v2"},{"version":"v1"}],"preferredVersion":{"version":"v2"}`)
	})
}

func TestAStaleGroupInOneClusterDoesNotHideThatOfAnother(t *testing.T) {
	inRig(t, func(r *rig) {
		const start = `{"kind":"APIGroupDiscoveryList","items":[{"metadata":{"name":"g"},"versions":[{"version":"v1",`
		stale := saying(start + `"freshness":"Stale"}]}]}`)
		r.failAll(stale)
		r.b.fail(saying(start + `"freshness":"Current","resources":[{"resource":"r","verbs":["delete","list"],` +
			`"subresources":[{"subresource":"exec","verbs":["get"]}]}]}]}]}`))
		r.contains(r.get("/apis").body, `"Current"`, `"verbs":["list"]`, `{"subresource":"exec","verbs":[]}`)
	})
}

func TestAReviewAllowsAReadThatAnyClusterAllowsAndNoWrite(t *testing.T) {
	inRig(t, func(r *rig) {
		ask := func(attributes string) result {
			return r.do(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
				`{"spec":{"resourceAttributes":{`+attributes+`}},"status":{"allowed":true}}`)
		}
		r.failAll(saying(`{"status":{"allowed":false}}`))
		r.contains(ask(`"verb":"list"`).body, `"allowed":false`)
		r.b.fail(saying(`{"status":{"allowed":true}}`))
		r.contains(ask(`"verb":"list"`).body, `"allowed":true`, `cluster \"b\"`)
		r.contains(ask(`"verb":"delete"`).body, `"allowed":false`, "read-only")
		r.contains(ask(`"verb":"get","subresource":"exec"`).body, `"allowed":false`)
		equal(r, ask(`"verb":`).status, "400")
		r.failAll(down)
		equal(r, ask(`"verb":"list"`).status, "503")
	})
}

func TestARulesReviewHasTheReadsOfAllClustersAndSaysIfOneIsMissing(t *testing.T) {
	inRig(t, func(r *rig) {
		ask := func() result {
			return r.do(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{"spec":{"namespace":"n"}}`)
		}
		r.failAll(saying(`{"status":{"resourceRules":[{"verbs":["list","patch"],"resources":["pods"]}]}}`))
		r.b.fail(saying(`{"status":{"nonResourceRules":[{"verbs":["*"],"nonResourceURLs":["/api"]}],"resourceRules":[` +
			`{"verbs":["*"],"resources":["jobs"]},{"verbs":["delete"],"resources":["nodes"]}]}}`))
		r.contains(ask().body, `"incomplete":false`, `"nonResourceRules":[{"verbs":["get"],"nonResourceURLs":["/api"]}]`,
			`"resourceRules":[{"verbs":["list"],"resources":["pods"]},{"verbs":["get","list","watch"],"resources":["jobs"]}]`)
		r.c.fail(down)
		partial := ask()
		r.contains(partial.body+partial.warnings, `"incomplete":true`, `left out cluster "c"`)
		r.failAll(down)
		equal(r, ask().status, "503")
	})
}
