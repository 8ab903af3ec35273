package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// resource is a kind that discovery offers, at its preferred version.
type resource struct {
	schema.GroupVersionResource
	namespaced bool
	verbs      []string
}

// isKCPRoot recognizes a server that has APIs only inside workspaces, where no RBAC rule would mend /apis.
func isKCPRoot(ctx context.Context, c client) bool {
	failed := c.do(ctx, get("/apis"), nil)
	return failed != nil && failed.code != 0 && c.do(ctx, get("/clusters/root/apis/core.kcp.io/v1alpha1"), nil) == nil
}

// checkEndpoints tries the non-resource endpoints that the consumer can't do without.
func (e *exam) checkEndpoints(ctx context.Context, c client) {
	if e.For == "" {
		return
	}
	var info version.Info
	answered := e.needs("version", c.do(ctx, get("/version"), &info))
	if answered && (info.GitVersion == "" || strings.HasPrefix(info.GitVersion, "v0.0.0")) {
		const rejected = "The version is %q, which Helm charts with a kubeVersion reject. Set --server-version."
		e.note("version", fmt.Sprintf(rejected, info.GitVersion))
	}
	if e.For == ArgoCD {
		openAPI := get("/openapi/v2")
		openAPI.accept = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf, "
		c.timeout *= 2 // it may have to be built first
		e.needs("openapi", c.do(ctx, openAPI, nil))
	}
}

// needs reports whether an endpoint answered. Its check is named as --disable-shim names it.
func (e *exam) needs(check string, f *failure) bool {
	if f == nil {
		return true
	}
	if f.isMissing() && slices.Contains(e.settings.Shim.Disabled, check) {
		f.Cure = fmt.Sprintf("Take %s out of --disable-shim, and the proxy fills it in.", check)
	}
	e.fault(check, f.Fault)
	return false
}

// checkDiscovery returns the resources that are offered and not hidden.
func (e *exam) checkDiscovery(ctx context.Context, c client) []resource {
	var groups metav1.APIGroupList
	answered := e.needs("discovery", c.do(ctx, get("/apis"), &groups))
	if !answered {
		return nil
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		if e.settings.Shim.Hide.Match(schema.GroupResource{Group: group.Name, Resource: "*"}) {
			continue
		}
		for _, v := range group.Versions { // the preferred one is first
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
		}
	}
	type document struct {
		metav1.APIResourceList
		failure *failure
	}
	documents := each(versions, func(gv schema.GroupVersion) (d document) {
		path := apipath.Collection{GroupVersionResource: gv.WithResource("")}.GroupVersionPath()
		d.failure = c.do(ctx, get(path), &d.APIResourceList)
		return d
	})
	var resources []resource
	var failures []unusable
	seen := map[schema.GroupResource]bool{}
	for i, d := range documents {
		gv := versions[i]
		// A bare API has no core group.
		if d.failure != nil && (gv.Group != "" || d.failure.Kind != diagnosis.NotFound) {
			failures = append(failures, unusable{gv.WithResource("*").GroupResource(), d.failure})
		}
		for _, r := range d.APIResources {
			gvr := gv.WithResource(r.Name)
			gr := gvr.GroupResource()
			if !seen[gr] && !strings.Contains(r.Name, "/") && !e.settings.Shim.Hide.Match(gr) {
				seen[gr], resources = true, append(resources, resource{gvr, r.Namespaced, r.Verbs})
			}
		}
	}
	if len(failures) == 0 {
		e.ok("discovery", fmt.Sprintf("The cluster offers %s.", count(len(resources), "resource")))
	}
	e.reportUnusable("discovery", failures)
	return resources
}

// unusable is a resource, or a whole group, that fails.
type unusable struct {
	schema.GroupResource
	*failure
}

// hideGlob matches the resource and no other: without its dot, a core resource would match in every group.
func hideGlob(gr schema.GroupResource) string { return gr.Resource + "." + gr.Group }

// reportUnusable names each fault that belongs to one kind, and sums up those of the whole cluster.
func (e *exam) reportUnusable(check string, failures []unusable) {
	var kinds []diagnosis.Kind
	shared := map[diagnosis.Kind][]unusable{}
	for _, u := range failures {
		if u.code == 0 || u.Kind == diagnosis.Throttled || u.Kind == diagnosis.Credential {
			shared[u.Kind] = append(shared[u.Kind], u)
			if len(shared[u.Kind]) == 1 {
				kinds = append(kinds, u.Kind)
			}
			continue
		}
		e.reportHideable(check, u.Fault, []string{hideGlob(u.GroupResource)})
	}
	for _, kind := range kinds {
		first := shared[kind][0]
		if more := len(shared[kind]) - 1; more > 0 {
			first.Cause += fmt.Sprintf("; the same goes for %d more", more)
		}
		e.fault(check, first.Fault)
	}
}

func (e *exam) reportHideable(check string, f *diagnosis.Fault, hide []string) {
	if e.settings.Shim.HideUnlistable {
		f.Cure += " Until then --hide-unlistable leaves it out of discovery."
		e.add(check, LevelNote, f, nil)
		return
	}
	e.fault(check, f, hide...)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
