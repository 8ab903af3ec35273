// Package gateway imitates what people put in front of an API server: it ends TLS, and treats callers differently.
//
//	front := gateway.Start(t, cluster.Endpoint, gateway.Hide("payroll", alice), gateway.DropImpersonation)
//	proxy := bed.StartProxy(t, front.Endpoint)
//
// A gateway is a [relay.HTTP], so it also counts and breaks requests. It knows its users by their tokens.
package gateway

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// TenantLabel says whose an object is, by the user's name.
const TenantLabel = "tenant"

// Start starts a gateway. Unlike a plain relay's, its certificate is not an API server's.
func Start(t bed.T, backend bed.Endpoint, behaviours ...relay.Middleware) *relay.HTTP {
	t.Helper()
	front := relay.StartHTTP(t, backend, relay.HTTPOptions{})
	front.SetCertificate(front.Authority.Serving(t))
	front.Use(behaviours...)
	return front
}

// Narrow lets each tenant list and watch across namespaces, as capsule-proxy does, and says so in a review.
// The answer has only the objects whose TenantLabel names the tenant. All else is left to RBAC.
func Narrow(tenants ...bed.User) relay.Middleware {
	return edit(func(r *http.Request) {
		tenant, found := caller(r, tenants)
		switch d := relay.Describe(r); {
		case !found:
		case readsCollection(d.Verb) && d.Resource != "" && d.Namespace == "":
			require(r, "labelSelector", TenantLabel+"="+tenant.Name)
			actAs(r, bed.Admin)
		case d.Resource == "selfsubjectaccessreviews" && asksAboutAllNamespaces(r):
			actAs(r, bed.Admin)
		}
	})
}

func asksAboutAllNamespaces(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body) // The server refuses a body that was cut short.
	r.Body = io.NopCloser(bytes.NewReader(body))
	var review authorizationv1.SelfSubjectAccessReview
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &review)
	asked := review.Spec.ResourceAttributes
	return err == nil && asked != nil && asked.Namespace == "" && readsCollection(asked.Verb)
}

// Hide keeps the objects of one name from the users, and leaves their reviews to RBAC, as Teleport does.
func Hide(name string, users ...bed.User) relay.Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, found := caller(r, users)
			switch d := relay.Describe(r); {
			case found && d.Name == name:
				relay.Status{Code: http.StatusNotFound}.ServeHTTP(w, r)
				return
			case found && d.Name == "" && readsCollection(d.Verb):
				require(r, "fieldSelector", "metadata.name!="+name)
			}
			next.ServeHTTP(w, r)
		})
	}
}

// DropImpersonation removes the Impersonate-* headers, so that a request has its caller's own rights.
func DropImpersonation(next http.Handler) http.Handler {
	return edit(func(r *http.Request) {
		for name := range r.Header {
			if strings.HasPrefix(name, "Impersonate-") {
				r.Header.Del(name)
			}
		}
	})(next)
}

// TrustAddress takes every caller at an IP address for the user, whatever its token, as Tailscale does.
func TrustAddress(ip string, user bed.User) relay.Middleware {
	return edit(func(r *http.Request) {
		if host, _, _ := net.SplitHostPort(r.RemoteAddr); host == ip {
			actAs(r, user)
		}
	})
}

// Route sends the users' requests to another cluster, as Omni does. The relay counts them, but can't break their watches.
func Route(t bed.T, other bed.Endpoint, users ...bed.User) relay.Middleware {
	t.Helper()
	target, err := url.Parse(other.URL)
	bed.Check(t, err)
	theirs := func(r relay.Request) bool {
		return slices.ContainsFunc(users, func(user bed.User) bool { return relay.Token(user.Token)(r) })
	}
	return relay.Handle(theirs, &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     other.Transport(t, bed.Anonymous, bed.HTTP2),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	})
}

func edit(change func(*http.Request)) relay.Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			change(r)
			next.ServeHTTP(w, r)
		})
	}
}

func caller(r *http.Request, users []bed.User) (bed.User, bool) {
	for _, user := range users {
		if r.Header.Get("Authorization") == "Bearer "+user.Token {
			return user, true
		}
	}
	return bed.User{}, false
}

func actAs(r *http.Request, user bed.User) { r.Header.Set("Authorization", "Bearer "+user.Token) }

func readsCollection(verb string) bool { return verb == "list" || verb == "watch" }

// require adds a requirement to a request's selector.
func require(r *http.Request, selector, requirement string) {
	query := r.URL.Query()
	query.Set(selector, strings.TrimPrefix(query.Get(selector)+","+requirement, ","))
	r.URL.RawQuery = query.Encode()
}
