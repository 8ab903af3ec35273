package unlistable

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// listTimeout outlasts the 30 s that an API server gives a conversion webhook.
const listTimeout = 35 * time.Second

// outcome is what one attempt to list says about a resource.
type outcome int

const (
	// unclear is a 401, a 404, a 429 or a broken connection, none of which is the resource's fault.
	unclear outcome = iota
	listed
	forbidden
	broken
)

type finding struct {
	// resource has no Resource when the whole group version is meant.
	resource schema.GroupVersionResource
	outcome  outcome
	err      error
}

// survey tries to list all that the cluster advertises.
func survey(ctx context.Context, reader discovery.Reader) ([]finding, error) {
	walkCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	versions, err := reader.Walk(walkCtx)
	if err != nil {
		return nil, err
	}
	var findings []finding
	var resources []schema.GroupVersionResource
	versionCount := map[schema.GroupResource]int{}
	for _, v := range versions {
		if v.Err != nil {
			findings = append(findings, judge(v.WithResource(""), v.Err))
		}
		for _, r := range v.Resources {
			if slices.Contains(r.Verbs, "list") {
				resources = append(resources, r.GroupVersionResource)
				versionCount[r.GroupResource()]++
			}
		}
	}
	lists, err := upstream.Map(ctx, resources, func(ctx context.Context, r schema.GroupVersionResource) (finding, error) {
		limit := "1"
		if versionCount[r.GroupResource()] > 1 && !apipath.IsBuiltIn(r.Group) {
			limit = "500" // the first object may be one that needs no conversion
		}
		return try(ctx, reader.Consumer, r, limit), nil
	})
	return discountGeneralFaults(append(findings, lists...)), err
}

func try(ctx context.Context, c upstream.Client, r schema.GroupVersionResource, limit string) finding {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	_, err := c.Probe(ctx, path(r)+"?limit="+limit, upstream.Metadata)
	return judge(r, err)
}

func judge(r schema.GroupVersionResource, err error) finding {
	f := finding{resource: r, err: err}
	switch code := kube.Code(err); {
	case err == nil:
		f.outcome = listed
	case code == http.StatusForbidden:
		f.outcome = forbidden
	case code >= http.StatusInternalServerError, code == http.StatusMethodNotAllowed, errors.Is(err, context.DeadlineExceeded):
		f.outcome = broken
	}
	return f
}

// discountGeneralFaults blames no resource for a failure that is more common than success:
// that is an outage, or a credential that is limited to some namespaces.
func discountGeneralFaults(findings []finding) []finding {
	type tally struct {
		schema.GroupResource
		outcome
	}
	seen, count := map[tally]bool{}, map[outcome]int{}
	for _, f := range findings {
		if t := (tally{f.resource.GroupResource(), f.outcome}); !seen[t] {
			seen[t] = true
			count[f.outcome]++
		}
	}
	for i, f := range findings {
		if count[f.outcome] > count[listed] {
			findings[i].outcome = unclear
		}
	}
	return findings
}
