package shim

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
)

// endpoint is what the shim may do for one path. A nil document from fill or amend lets the cluster's answer stand.
type endpoint struct {
	// name is one of a fixed few, for metrics and the report.
	name string
	// family is the endpoint's word in settings.ShimEndpoints.
	family string
	// gv is what the path names, if anything.
	gv schema.GroupVersion
	// nested marks a path below name, which may be missing while name is not.
	nested bool

	// fill stands in for a missing answer.
	fill func(*exchange) (*reply.Document, error)
	// amend edits an answer, real or filled in, and why says what for.
	amend func(*exchange, *reply.Document) (*reply.Document, error)
	why   string
}

// route takes an escaped path without its kcp prefix.
func (s *Shim) route(path string) endpoint {
	path = strings.TrimSuffix(path, "/")
	ep := s.endpointAt(path)
	if slices.Contains(s.opts.Settings.Shim.Disabled, ep.family) {
		ep.fill = nil
		if ep.family == "openapi" {
			ep.amend = nil
		}
	}
	return ep
}

func (s *Shim) endpointAt(path string) endpoint {
	switch path {
	case "/version":
		ep := endpoint{name: path, family: "version", fill: (*exchange).fillVersion}
		if s.opts.Settings.Shim.ServerVersion != "" {
			ep.amend, ep.why = (*exchange).overrideVersion, "set by --server-version"
		}
		return ep
	case "/openapi/v2":
		return endpoint{name: path, family: "openapi", fill: (*exchange).fillV2}
	case openAPIV3:
		return endpoint{name: path, family: "openapi", fill: (*exchange).fillV3Index, amend: (*exchange).completeV3Index, why: "completed with the group versions that it leaves out"}
	}
	for _, name := range []string{"/healthz", "/livez", "/readyz"} {
		if path == name || strings.HasPrefix(path, name+"/") {
			return endpoint{name: name, family: "health", nested: path != name, fill: (*exchange).fillHealth}
		}
	}
	if rest, ok := strings.CutPrefix(path, openAPIV3); ok {
		if gv, _ := discovery.ParsePath(rest); gv.Version != "" {
			return endpoint{name: openAPIV3, family: "openapi", gv: gv, nested: true, fill: (*exchange).fillV3}
		}
	}
	if gv, ok := discovery.ParsePath(path); ok {
		return s.discoveryEndpoint(path, gv)
	}
	return endpoint{}
}

func (s *Shim) discoveryEndpoint(path string, gv schema.GroupVersion) endpoint {
	ep := endpoint{name: "/api", family: "discovery", gv: gv, nested: !gv.Empty()}
	if strings.HasPrefix(path, "/apis") {
		ep.name = "/apis"
	}
	switch path {
	case "/api":
		ep.fill = (*exchange).fillCoreVersions
	case coreV1:
		ep.fill = (*exchange).fillCoreResources
	case "/apis":
		ep.fill = (*exchange).fillGroups
	}
	if settings := s.opts.Settings; len(settings.Shim.Hide)+len(settings.Poll) > 0 || s.unlistable != nil {
		ep.amend, ep.why = (*exchange).filter, "filtered by --hide, --hide-unlistable or --poll"
	}
	return ep
}
