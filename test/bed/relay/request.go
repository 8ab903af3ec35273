package relay

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Request is what the relay saw of one request.
type Request struct {
	Time          time.Time
	Method, Proto string
	// URI is the path and query, byte for byte; Path and Query are decoded.
	URI, Path string
	Query     url.Values
	Header    http.Header
	// Remote tells connections apart.
	Remote string

	// Verb is "list" or "watch" for those, and otherwise the method in lower case.
	Verb string
	// Resource is empty for a path such as /version or /apis/apps/v1. A prefix before /api or /apis is ignored.
	Group, Resource, Namespace, Name string

	// Code is zero until the headers are sent. Bytes counts the body sent so far. Open is true until it ends.
	Code  int
	Bytes int64
	Open  bool
}

// Describe parses a request, for middleware.
func Describe(r *http.Request) Request {
	d := Request{
		Time: time.Now(), Method: r.Method, Proto: r.Proto, URI: r.RequestURI, Path: r.URL.Path,
		Query: r.URL.Query(), Header: r.Header.Clone(), Remote: r.RemoteAddr, Verb: strings.ToLower(r.Method),
	}
	parts := strings.Split(strings.Trim(d.Path, "/"), "/")
	switch root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" }); {
	case root >= 0 && parts[root] == "api" && len(parts) > root+2:
		parts = parts[root+2:]
	case root >= 0 && len(parts) > root+3:
		d.Group, parts = parts[root+1], parts[root+3:]
	default:
		return d
	}
	watch := d.Query.Has("watch") && d.Query.Get("watch") != "0" && !strings.EqualFold(d.Query.Get("watch"), "false")
	if len(parts) > 1 && parts[0] == "watch" {
		watch, parts = true, parts[1:]
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		d.Namespace, parts = parts[1], parts[2:]
	}
	d.Resource = parts[0]
	if len(parts) > 1 {
		d.Name = parts[1]
	}
	if d.Method == http.MethodGet && watch {
		d.Verb = "watch"
	} else if d.Method == http.MethodGet && d.Name == "" {
		d.Verb = "list"
	}
	return d
}

// Match picks requests.
type Match func(Request) bool

// Any matches every request.
var Any Match = func(Request) bool { return true }

// Resource matches the requests for a resource, named by its plural. Here and below, "" means any resource.
func Resource(resource string) Match {
	return func(r Request) bool { return r.Resource != "" && (resource == "" || r.Resource == resource) }
}

// Watches matches the watches of a resource.
func Watches(resource string) Match {
	return Resource(resource).And(func(r Request) bool { return r.Verb == "watch" })
}

// Lists matches every list request for a resource, later pages and probes included.
func Lists(resource string) Match {
	return Resource(resource).And(func(r Request) bool { return r.Verb == "list" })
}

// FullLists matches once for each time that a whole collection is read: a list's
// first page, unless it is a probe with limit=1, or a streaming list.
func FullLists(resource string) Match {
	return Resource(resource).And(func(r Request) bool {
		return r.Verb == "list" && r.Query.Get("continue") == "" && r.Query.Get("limit") != "1" ||
			r.Verb == "watch" && r.Query.Get("sendInitialEvents") == "true"
	})
}

// Path matches requests for exactly these paths.
func Path(paths ...string) Match {
	return func(r Request) bool { return slices.Contains(paths, r.Path) }
}

// Token matches requests with a bearer token.
func Token(token string) Match {
	return func(r Request) bool { return r.Header.Get("Authorization") == "Bearer "+token }
}

// And matches what both match.
func (m Match) And(other Match) Match {
	return func(r Request) bool { return m(r) && other(r) }
}

// With also requires a parameter that isn't empty.
func (m Match) With(parameter string) Match {
	return m.And(func(r Request) bool { return r.Query.Get(parameter) != "" })
}

// First matches only the first n times that m does.
func (m Match) First(n int64) Match {
	var matched atomic.Int64
	return m.And(func(Request) bool { return matched.Add(1) <= n })
}
