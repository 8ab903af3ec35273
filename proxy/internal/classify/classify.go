// Package classify decides whether a request goes to the cache, to a dedicated watch or to the cluster, and says why.
package classify

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// Plan is what a request asks for, and who is to answer it. The cache may still decline, with a reason of its own.
type Plan struct {
	Source source.Source
	Reason source.Reason

	// Verb is the API's for a resource, and else the method in lower case.
	Verb       string
	IsResource bool
	Target     apipath.Target
	Values     url.Values
	// Options and Preference are set unless the query or the format is why the request is forwarded.
	Options    query.Options
	Preference wire.Preference
	WebSocket  bool
}

// IsRead reports whether the request is a list or a watch.
func (p *Plan) IsRead() bool { return p.Verb == "list" || p.Verb == "watch" }

// Cluster is what classification needs to know of a cluster.
type Cluster struct {
	Settings         *settings.Cluster
	HasCredential    bool
	MaxSelectorBytes int64
}

// Request classifies a request, whose escaped path within the cluster is given. Whatever is in doubt is forwarded.
func Request(r *http.Request, path string, cluster Cluster) Plan {
	var p Plan
	var queryErr error
	p.Target, p.IsResource = apipath.Parse(path)
	p.Values, queryErr = url.ParseQuery(r.URL.RawQuery)
	p.Verb = p.verb(r.Method)
	p.WebSocket = p.Verb == "watch" && websocket.IsWebSocketUpgrade(r) && len(websocket.Subprotocols(r)) <= 1

	p.Source = source.Forward
	if p.Reason = p.whyNotRead(r, cluster); p.Reason == source.OverLimit {
		p.Source = source.Proxy
	}
	if p.Reason == "" {
		p.Reason = p.whyNotUnderstood(r, queryErr)
	}
	if p.Reason != "" {
		return p
	}
	if p.Reason = p.whyNotShared(cluster); p.Reason == source.Shared {
		p.Source = source.Cache
	} else if p.Options.Watch {
		p.Source = source.Dedicated
	}
	return p
}

func (p *Plan) verb(method string) string {
	named := p.Target.Name != ""
	switch {
	case method == http.MethodGet && p.IsResource && (p.Target.LegacyWatch || !named && query.IsTrue(p.Values["watch"])):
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
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
		return strings.ToLower(method)
	default:
		return "other"
	}
}

// whyNotRead returns "" for a list or watch on a plain path.
func (p *Plan) whyNotRead(r *http.Request, cluster Cluster) source.Reason {
	t := &p.Target
	switch {
	case int64(len(p.Values.Get("labelSelector"))+len(p.Values.Get("fieldSelector"))) > cluster.MaxSelectorBytes:
		return source.OverLimit
	case r.Header.Get("Upgrade") != "" && !p.WebSocket:
		return source.Upgrade
	case !p.IsResource:
		return source.NonResource
	case p.Verb == "get", p.Verb == "head", p.Verb == "options":
		return source.SingleObject
	case !p.IsRead():
		return source.Write
	case cluster.Settings.Mode == settings.ModeForward:
		return source.ForwardMode
	case !t.Plain, t.LegacyWatch, t.Resource == "watch", t.Namespace != "" && len(validation.IsDNS1123Label(t.Namespace)) > 0:
		return source.UnusualPath
	default:
		return ""
	}
}

// whyNotUnderstood returns "" if we read the query and the Accept header as the cluster would.
func (p *Plan) whyNotUnderstood(r *http.Request, err error) source.Reason {
	if err == nil {
		p.Options, err = query.Parse(p.Values)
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

func (p *Plan) whyNotShared(cluster Cluster) source.Reason {
	o, resource := &p.Options, p.Target.GroupResource()
	switch {
	case cluster.Settings.Poll.Match(resource):
		return source.Polled
	case cluster.Settings.NoCache.Match(resource):
		return source.NoCache
	case !cluster.HasCredential:
		return source.NoCredential
	case !o.Selector.Evaluable():
		return source.FieldSelector
	case p.hasOpaqueVersion():
		return source.OpaqueVersion
	case !o.Watch && o.Exact():
		return source.ExactVersion
	case !o.Watch && p.Preference.Shape == wire.Table:
		return source.TableList
	default:
		return source.Shared
	}
}
