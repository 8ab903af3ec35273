// Package classify turns a request into a plan, which names the handler that is to answer it.
//
// It reads only the request and the cluster's settings. A plan involves the cache only if the path, the query
// and the format all mean to the proxy exactly what they mean to the cluster. Whatever is in doubt is forwarded.
package classify

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// Cluster is what classification needs to know of a cluster.
type Cluster struct {
	read.Rules
	MaxSelectorBytes int64
}

// Request classifies a request, whose escaped path within the cluster is given.
// It moves the parameter drop from a read's Accept header to the plan, since the proxy sees to that.
func Request(r *http.Request, path string, cluster Cluster) Plan {
	var p Plan
	var queryErr error
	p.Target, p.IsResource = apipath.Parse(path)
	p.Values, queryErr = url.ParseQuery(r.URL.RawQuery)
	p.Verb = p.verb(r.Method)
	p.WebSocket = p.Verb == "watch" && websocket.IsWebSocketUpgrade(r) && len(websocket.Subprotocols(r)) <= 1
	upgrades := r.Header.Get("Upgrade") != "" && !p.WebSocket
	p.Duplex = upgrades || p.Target.Subresource == "proxy"
	if accept := r.Header.Get("Accept"); p.ShowsObjects() && accept != "" {
		r.Header["Accept"][0], p.Drop = wire.CutDrop(accept)
	}

	switch {
	case int64(len(p.Values.Get("labelSelector"))+len(p.Values.Get("fieldSelector"))) > cluster.MaxSelectorBytes:
		p.Handler, p.Reason = RefuseSelectors, source.OverLimit
	case upgrades:
		p.Handler, p.Reason = Forward, source.Upgrade
	case !p.IsResource:
		p.Handler, p.Reason = Document, source.NonResource
	case p.Verb == "get":
		p.Handler, p.Reason = p.planGet(r, queryErr, cluster)
	case p.Verb == "head", p.Verb == "options":
		p.Handler, p.Reason = Forward, source.SingleObject
	case !p.IsRead():
		p.Handler, p.Reason = Write, source.Write
	default:
		p.Handler, p.Reason = p.planRead(r, queryErr, cluster)
	}
	return p
}

// maxDescribedQuery bounds the work for a caller who may be nobody.
const maxDescribedQuery = 4 << 10

// Describe says only what a request asks for, as the API server's audit log would: a HEAD of a resource is a GET.
func Describe(r *http.Request, path string) (p Plan) {
	p.Target, p.IsResource = apipath.Parse(path)
	if len(r.URL.RawQuery) <= maxDescribedQuery {
		p.Values, _ = url.ParseQuery(r.URL.RawQuery) // the server too uses what it can parse
	}
	if p.Verb = p.verb(r.Method); p.IsResource && r.Method == http.MethodHead {
		p.Verb = p.verb(http.MethodGet)
	}
	return p
}

func (p *Plan) verb(method string) string {
	named := p.Target.Name != ""
	watches := p.Target.LegacyWatch || !named && query.IsTrue(p.Values["watch"])
	switch {
	case method == http.MethodGet && p.IsResource && watches:
		return "watch"
	case method == http.MethodGet && p.IsResource && !named:
		return "list"
	case method == http.MethodPost && p.IsResource:
		return "create"
	case method == http.MethodPut && p.IsResource:
		return "update"
	case method == http.MethodDelete && p.IsResource && !named:
		return "deletecollection"
	}
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions,
		http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return strings.ToLower(method)
	default:
		return "other"
	}
}

// planRead chooses the handler of a list or a watch.
func (p *Plan) planRead(r *http.Request, queryErr error, cluster Cluster) (Handler, source.Reason) {
	// A forwarded WebSocket is a tunnel, in which nothing can be dropped.
	if cluster.Settings.Mode == settings.ModeForward && (!p.WebSocket || p.Drop == wire.Drop{}) {
		return Forward, source.ForwardMode
	}
	if p.hasUnusualPath() {
		return Forward, source.UnusualPath
	}
	notUnderstood := p.parseOptions(r, queryErr)
	if notUnderstood != "" {
		return Forward, notUnderstood
	}
	resource := p.Target.GroupResource()
	why := cluster.WhyNot(resource, &p.Options, p.Preference.Shape)
	switch {
	case p.Verb == "watch":
		return Watch, cmp.Or(why, source.Shared)
	case cluster.Polls(resource):
		return PolledList, why
	case why != "": // an access check would only add to its cost
		return Forward, why
	default:
		p.IsLive = p.Options.ResourceVersion == "" && p.Values.Get("continue") == "" &&
			!cluster.Settings.SessionReads.Match(resource)
		return List, source.Shared
	}
}

func (p *Plan) hasUnusualPath() bool {
	t := &p.Target
	invalidNamespace := t.Namespace != "" && len(validation.IsDNS1123Label(t.Namespace)) > 0
	return !t.Plain || p.isUnusualLegacyWatch() || t.Resource == "watch" || invalidNamespace
}

// parseOptions sets Options and Preference. It returns a reason if the cluster might read them differently.
func (p *Plan) parseOptions(r *http.Request, err error) source.Reason {
	if err == nil {
		p.Options, err = query.Parse(p.modernValues())
	}
	var known bool
	p.Preference, known = wire.Negotiate(r.Header.Get("Accept"), p.Options.Watch)
	switch {
	case errors.Is(err, query.ErrUnknown):
		return source.UnknownParameter
	case err != nil:
		return source.InvalidQuery
	case !known:
		return source.UnknownFormat
	case p.hasOpaqueVersion() && p.Options.Watch && p.Options.WantsState():
		return source.OpaqueVersion // no list of ours can be shown to be as new as that
	default:
		return ""
	}
}

func (p *Plan) hasOpaqueVersion() bool {
	return p.Options.HasVersion() && wire.ParseVersion(p.Options.ResourceVersion) == 0
}
