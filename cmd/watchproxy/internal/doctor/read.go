package doctor

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/settings"
)

// checkEachScope keeps to the namespaces of a Secret that is limited to some. Argo CD asks for no more, so no more
// is a fault, and no manifest grants it.
func (e *exam) checkEachScope(ctx context.Context, c client, offered []resource) {
	secret := e.entry.Secret
	if e.Namespace != "" || secret == nil || len(secret.Namespaces) == 0 {
		e.checkUse(ctx, c, offered)
		return
	}
	for _, e.Namespace = range secret.Namespaces {
		e.checkUse(ctx, c, offered)
	}
	if e.Namespace = ""; secret.ClusterResources && e.For == ArgoCD && len(e.Resources) == 0 {
		inNone := slices.DeleteFunc(slices.Clone(offered), func(r resource) bool { return r.namespaced })
		e.checkRead(ctx, c, e.choose(inNone, "watch"))
	}
}

// checkUse tries the resources in the way that the proxy, or the consumer, uses them.
func (e *exam) checkUse(ctx context.Context, c client, offered []resource) {
	if len(offered) == 0 {
		return
	}
	switch {
	case e.For == Flux:
		e.checkApply(ctx, c, e.choose(offered, "patch"))
	case e.For == ArgoCD:
		e.checkRead(ctx, c, e.choose(offered, "watch"))
	case e.settings.Mode == settings.ModeForward:
		e.ok("read", "The mode is forward, so the proxy reads nothing for itself.")
	default:
		e.checkRead(ctx, c, slices.DeleteFunc(e.choose(offered, "watch"), func(r resource) bool {
			return e.settings.NeverCaches(r.GroupResource())
		}))
	}
	if e.For != "" {
		e.checkAdmission(ctx, c)
	}
}

// choose returns the resources to check that have the verb.
func (e *exam) choose(offered []resource, verb string) []resource {
	chosen := slices.DeleteFunc(slices.Clone(offered), func(r resource) bool {
		return !slices.Contains(r.verbs, verb) || e.Namespace != "" && !r.namespaced ||
			len(e.Resources) > 0 && !e.Resources.Match(r.GroupResource())
	})
	for _, glob := range e.Resources {
		matches := func(r resource) bool { return settings.Resources{glob}.Match(r.GroupResource()) }
		if !slices.ContainsFunc(chosen, matches) {
			e.fault("discovery", &diagnosis.Fault{
				Kind:  diagnosis.NotFound,
				Cause: fmt.Sprintf("no resource with the verb %s matches --resource %q", verb, glob),
				Cure: "Use the plural name from `kubectl api-resources`. " +
					"Hidden resources don't count, nor cluster-wide ones with --namespace.",
			})
		}
	}
	return chosen
}

func (e *exam) checkRead(ctx context.Context, c client, resources []resource) {
	var refused refusals
	var broken []unusable
	readable := 0
	for i, f := range each(resources, func(r resource) *failure { return e.listAndWatch(ctx, c, r) }) {
		gr := resources[i].GroupResource()
		if f == nil {
			if gr.Resource != "clustertrustbundles" { // every service account may read these
				readable++
			}
		} else if user, right, ok := diagnosis.Refusal(f.message); ok && f.Kind == diagnosis.RBAC {
			refused.add(user, gr, right)
		} else {
			broken = append(broken, unusable{gr, f})
		}
	}
	e.reportUnusable("read", broken)
	if len(refused.resources) == 0 {
		if len(broken) == 0 && len(resources) > 0 {
			e.ok("read", fmt.Sprintf("Listed and watched %s %s.", count(len(resources), "resource"), e.scope()))
		}
		return
	}
	f := refused.fault(c, "list and watch", e.scope())
	switch {
	case e.For == ArgoCD:
		f.Cure = "One such kind makes Argo CD fail the whole cluster. Apply the manifest, or hide them."
		if e.Namespace == "" && readable == 0 { // more likely a tenant than an Argo CD that was given nothing
			f.Manifest = ""
			f.Cure = "If Argo CD is limited to some namespaces, give --cluster-secrets or --namespace. " +
				"If not, bind it to the ClusterRole that `argocd cluster add` makes."
			e.fault("read", f)
			return
		}
		hide := make([]string, len(refused.resources))
		for i, gr := range refused.resources {
			hide[i] = hideGlob(gr)
		}
		e.reportHideable("read", f, hide)
	case readable == 0 || len(e.Resources) > 0:
		f.Cure = "Their watches can't be shared. Apply the manifest; --resource and --namespace narrow it."
		e.fault("read", f)
	default:
		f.Cure = "Their watches are not shared. For a manifest, name those that you need with --resource."
		f.Manifest = ""
		e.add("read", LevelNote, f, nil)
	}
}

// listAndWatch makes the real requests, at their smallest: an access review would miss a dead webhook.
func (e *exam) listAndWatch(ctx context.Context, c client, r resource) *failure {
	const metadataOnly = "application/json;as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1, "
	path := apipath.Collection{GroupVersionResource: r.GroupVersionResource, Namespace: e.Namespace}.Path()
	attempt := diagnosis.Attempt{Verb: "list", Resource: r.GroupResource(), Namespace: e.Namespace, Path: path}
	var list struct{ Metadata metav1.ListMeta }
	f := c.do(ctx, call{Attempt: attempt, query: "limit=1", accept: fmt.Sprintf(metadataOnly, "List")}, &list)
	if f != nil {
		return f
	}
	attempt.Verb = "watch"
	query := url.Values{"watch": {"true"}, "timeoutSeconds": {"1"}, "resourceVersion": {list.Metadata.ResourceVersion}}
	return c.do(ctx, call{Attempt: attempt, query: query.Encode(), accept: fmt.Sprintf(metadataOnly, "")}, nil)
}

func (e *exam) scope() string {
	if e.Namespace == "" {
		return "cluster-wide"
	}
	return fmt.Sprintf("in namespace %q", e.Namespace)
}

// refusals gathers what RBAC denies one user, for one finding with one manifest.
type refusals struct {
	user      string
	resources []schema.GroupResource
	rights    []diagnosis.Right
}

func (r *refusals) add(user string, gr schema.GroupResource, rights ...diagnosis.Right) {
	r.user, r.resources, r.rights = user, append(r.resources, gr), append(r.rights, rights...)
}

func (r *refusals) fault(c client, verbs, scope string) *diagnosis.Fault {
	const shown = 6
	var names []string
	for _, gr := range r.resources[:min(shown, len(r.resources))] {
		names = append(names, gr.String())
	}
	what := strings.Join(names, ", ")
	if more := len(r.resources) - shown; more > 0 {
		what += fmt.Sprintf(" and %d more", more)
	}
	f := &diagnosis.Fault{Kind: diagnosis.RBAC, Identity: c.identity}
	who := "this identity"
	if r.user != "" {
		who, f.Manifest = fmt.Sprintf("user %q", r.user), diagnosis.Manifest(r.user, r.rights...)
	}
	f.Cause = fmt.Sprintf("RBAC does not let %s %s %s %s", who, verbs, what, scope)
	return f
}
