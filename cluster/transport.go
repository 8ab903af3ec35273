package cluster

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// loopHeader carries this process's random ID on every upstream request.
const loopHeader = "Via"

const impersonateUser = "Impersonate-User"

var (
	via = []string{"1.1 watchproxy-" + rand.Text()}
	// noUserAgent stops net/http from sending its own.
	noUserAgent = []string{""}
)

// IsLoop reports whether a request has come from this very process.
func IsLoop(h http.Header) bool {
	return slices.ContainsFunc(h[loopHeader], func(hops string) bool { return strings.Contains(hops, via[0]) })
}

type bareTransport Cluster

func (t *bareTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := (*Cluster)(t)
	out := c.outbound(req)
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = noUserAgent
	}
	return c.current().bare.RoundTrip(out)
}

type ownTransport Cluster

func (t *ownTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := (*Cluster)(t)
	if c.endpoint.url.Path != "" && slices.Contains(strings.Split(req.URL.Path, "/"), "..") {
		return refuse(req, errLeavesBase)
	}
	l, err := c.login(req.Context(), c.current())
	if err != nil {
		return refuse(req, err)
	}
	resp, err := l.wrapped.RoundTrip(c.asProxy(req, l))
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	// A 401 means that nothing was done, so even a write may go again.
	if l = c.relogin(req.Context(), l); l == nil {
		return resp, nil
	}
	again := c.asProxy(req, l)
	if !rewind(again) {
		return resp, nil
	}
	_ = resp.Body.Close()
	return l.wrapped.RoundTrip(again)
}

// A gateway that serves clusters by path might resolve ".." to another, and honour the proxy's credential there.
var errLeavesBase = &diagnosis.Problem{
	Kind:  diagnosis.Other,
	Cause: `a path with ".." could leave the path of the cluster's server`,
	Cure:  "Send the path without dot segments.",
}

func refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, err
}

// rewind gives a request its body anew, if that can be done.
func rewind(req *http.Request) bool {
	if req.Body == nil || req.Body == http.NoBody {
		return true
	}
	if req.GetBody == nil {
		return false
	}
	var err error
	req.Body, err = req.GetBody()
	return err == nil
}

func (c *Cluster) asProxy(req *http.Request, l *link) *http.Request {
	out := c.outbound(req)
	header := out.Header
	if header["Authorization"] = l.authorization; l.authorization == nil {
		delete(header, "Authorization")
	}
	if _, ok := header["User-Agent"]; !ok {
		header["User-Agent"] = []string{cmp.Or(l.profile.userAgent, c.options.UserAgent)}
	}
	// Two impersonations are never mixed: one's groups would add to the other's rights.
	if l.profile.impersonation != nil && header.Get(impersonateUser) == "" {
		maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
		maps.Copy(header, l.profile.impersonation)
	}
	return out
}

// outbound addresses a copy of the request to the server. Header values are shared, and never written to.
func (c *Cluster) outbound(req *http.Request) *http.Request {
	out := *req
	out.URL, out.Host, out.RequestURI = c.endpoint.resolve(req.URL), "", ""
	out.Header = make(http.Header, len(req.Header)+3)
	maps.Copy(out.Header, req.Header)
	out.Header[loopHeader] = via
	if hops := req.Header[loopHeader]; len(hops) > 0 {
		out.Header[loopHeader] = slices.Concat(hops, via)
	}
	if req.Method != http.MethodGet {
		// net/http would replay a write that has one of these, and Kubernetes would apply it twice.
		// In lower case they still go upstream, but net/http does not see them.
		for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
			if values, ok := out.Header[name]; ok {
				delete(out.Header, name)
				out.Header[strings.ToLower(name)] = values
			}
		}
	}
	return &out
}

// resolve puts a relative URL under the server's, byte for byte.
func (e *endpoint) resolve(relative *url.URL) *url.URL {
	u := e.url
	u.Path += relative.Path
	u.RawQuery, u.ForceQuery = relative.RawQuery, relative.ForceQuery
	escaped := relative.EscapedPath()
	u.RawPath += escaped
	// net/url escapes a whole path anew, %2F undone, if it has a character such as | or {.
	if raw := relative.RawPath; raw != "" && raw != escaped && !strings.ContainsAny(raw, " ?#") {
		if path, err := url.PathUnescape(raw); err == nil && path == relative.Path {
			u.Opaque = e.url.RawPath + raw
			if strings.HasPrefix(u.Opaque, "//") || e.proxy != nil && u.Scheme == "http" {
				u.Opaque = "//" + u.Host + u.Opaque // the absolute form
			}
		}
	}
	return &u
}
