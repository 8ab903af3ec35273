package multicluster

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// plan is what a request asks for.
type plan struct {
	// read is set for a list or a watch, and serve for all else. That returns an error only if it has not begun to answer.
	read  *read.Request
	serve func(*exchange) error
	// options are the parameters that the fleet acts on. The members get the others, which are in values.
	options query.Options
	values  url.Values
	accept  string
	// document is a non-resource path, without its view and its kcp prefix.
	document string
}

// ownParameters say where a read begins and ends, which differs for each member.
var ownParameters = []string{
	"watch", "resourceVersion", "resourceVersionMatch", "sendInitialEvents", "allowWatchBookmarks",
	"limit", "continue", "timeout", "timeoutSeconds",
}

// readableSubresources are known to change nothing. A GET of another, such as exec or proxy, might.
var readableSubresources = []string{"status", "scale", "log"}

// plainDocuments are the same in most clusters, or tell only that there is a server.
var plainDocuments = []string{"version", "openapi", "healthz", "livez", "readyz"}

func newPlan(r Request) (*plan, error) {
	rest, err := apiPath(r.Path)
	if err != nil {
		return nil, err
	}
	target, isResource := apipath.Parse(rest)
	p := &plan{accept: r.Header.Get("Accept")}
	if review := reviewAt(target); review != nil && r.Method == http.MethodPost {
		p.serve, p.accept = review, string(wire.JSON)
		return p, nil
	}
	if r.Method != http.MethodGet {
		return nil, errReadOnly
	}
	if err := p.readQuery(r.URL.RawQuery); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	watches := isResource && target.Name == "" && p.options.Watch
	if r.Header.Get("Upgrade") != "" && (!watches || !websocket.IsWebSocketUpgrade(r.Request)) {
		return nil, errReadOnly
	}
	if isResource {
		return p, p.chooseRead(target)
	}
	return p, p.chooseDocument(rest)
}

// apiPath returns what a server will make of a path, without the view that may stand before it.
func apiPath(escaped string) (string, error) {
	rest, err := url.PathUnescape(escaped)
	plain := err == nil && strings.Count(rest, "/") == strings.Count(escaped, "/") &&
		strings.TrimSuffix(path.Clean(rest), "/") == strings.TrimSuffix(rest, "/")
	if !plain {
		return "", apierrors.NewBadRequest("the fleet takes no path with an escaped slash, a dot segment or an " +
			"empty segment: " + oneCluster)
	}
	if named, inView := strings.CutPrefix(rest, "/views/"); inView {
		_, rest, _ = strings.Cut(named, "/")
		rest = "/" + rest
	}
	return rest, nil
}

func (p *plan) readQuery(raw string) (err error) {
	p.values, err = url.ParseQuery(raw)
	if err != nil {
		return err
	}
	own := url.Values{}
	for _, name := range ownParameters {
		if p.values.Has(name) {
			own[name] = p.values[name]
			p.values.Del(name)
		}
	}
	if p.values.Get("includeObject") == string(metav1.IncludeNone) {
		p.values.Del("includeObject") // a row's version and its annotation are in its object
	}
	p.options, err = query.Parse(own)
	return err
}

func (p *plan) chooseRead(t apipath.Target) error {
	switch {
	case t.Resource == "proxy", t.Subresource != "" && !slices.Contains(readableSubresources, t.Subresource):
		return errReadOnly
	case t.LegacyWatch, t.Resource == "watch":
		return apierrors.NewBadRequest("the fleet has no /watch/ paths: use ?watch=true")
	case t.Subresource == "log":
		p.serve = serveLog
		return nil
	case t.Name != "":
		p.serve = serveObject
	default:
		return cmp.Or(p.acceptJSON(), p.planRead(t.Collection))
	}
	return p.acceptJSON()
}

func (p *plan) planRead(collection apipath.Collection) error {
	p.values.Del("pretty")
	selection, err := query.Parse(p.values)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("the fleet can't take this query (%v): %s", err, oneCluster))
	}
	p.read = &read.Request{Collection: collection, Options: p.options, Accept: p.accept}
	p.read.Selector, p.read.IncludeObject = selection.Selector, selection.IncludeObject
	return nil
}

func (p *plan) chooseDocument(rest string) error {
	_, rest = apipath.SplitPrefix(rest)
	p.document = strings.Trim(rest, "/")
	first, _, _ := strings.Cut(p.document, "/")
	switch {
	case first == "api", first == "apis", p.document == openAPIIndex:
		p.serve = serveDiscovery
		return p.acceptJSON()
	case slices.Contains(plainDocuments, first):
		p.serve = serveFirst
		return nil
	default:
		return answer.NewStatus(http.StatusNotFound, "the fleet doesn't serve this path: "+oneCluster)
	}
}

func (p *plan) acceptJSON() error {
	if p.accept = wire.JSONAccept(p.accept); p.accept == "" {
		return answer.NewStatus(http.StatusNotAcceptable, "the fleet answers only in application/json")
	}
	return nil
}

// call returns the request as a member is to get it. The caller may add to its values.
func (p *plan) call() call {
	values := url.Values{}
	maps.Copy(values, p.values)
	return call{values: values, accept: p.accept}
}
