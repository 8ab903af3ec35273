package cluster

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// loopHeader carries this process's random ID on every upstream request.
const loopHeader = "Via"

var (
	via = []string{"1.1 watchproxy-" + rand.Text()}
	// noUserAgent stops net/http from sending its own.
	noUserAgent = []string{""}
)

// IsLoop reports whether a request has come from this very process.
func IsLoop(h http.Header) bool {
	return slices.ContainsFunc(h[loopHeader], func(hops string) bool { return strings.Contains(hops, via[0]) })
}

// noCredentialTransport sends a request with no more rights than its own headers give it.
type noCredentialTransport struct {
	endpoint    *endpoint
	credentials *credentials
}

func (t *noCredentialTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	out := outbound(t.endpoint, req)
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = noUserAgent
	}
	return t.credentials.current().noCredential.RoundTrip(out)
}

// asProxyTransport sends a request with the proxy's credential. After a 401 it tries once more, if a
// newer credential can be had.
type asProxyTransport struct {
	endpoint    *endpoint
	credentials *credentials
	userAgent   string
}

func (t *asProxyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.endpoint.url.Path != "" && slices.Contains(strings.Split(req.URL.Path, "/"), "..") {
		return refuse(req, errLeavesBase)
	}
	l, err := t.credentials.login(req.Context(), t.credentials.current())
	if err != nil {
		return refuse(req, err)
	}
	resp, err := l.wrapped.RoundTrip(t.authorize(req, l))
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	// A 401 means that nothing was done, so even a write may go again.
	l = t.credentials.relogin(req.Context(), l)
	if l == nil {
		return resp, nil
	}
	again := t.authorize(req, l)
	rewound := rewind(again)
	if !rewound {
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

func (t *asProxyTransport) authorize(req *http.Request, l *link) *http.Request {
	out := outbound(t.endpoint, req)
	header := out.Header
	header["Authorization"] = l.authorization
	if l.authorization == nil {
		delete(header, "Authorization")
	}
	if _, ok := header["User-Agent"]; !ok {
		header["User-Agent"] = []string{cmp.Or(l.profile.userAgent, t.userAgent)}
	}
	// Two impersonations are never mixed: one's groups would add to the other's rights.
	if l.profile.impersonation != nil && header.Get(impersonateUser) == "" {
		maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
		maps.Copy(header, l.profile.impersonation)
	}
	return out
}

// outbound addresses a copy of the request to the server. Header values are shared, and never written to.
func outbound(e *endpoint, req *http.Request) *http.Request {
	out := *req
	out.URL, out.Host, out.RequestURI = e.resolve(req.URL), "", ""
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
