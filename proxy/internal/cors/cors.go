// Package cors lets browsers on allowed origins call the API.
package cors

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/source"
)

// Origins are the patterns of --cors-allowed-origins.
type Origins []*regexp.Regexp

// Compile reads regular expressions, each of which must match a whole origin, with or without its scheme.
// Otherwise example.com would let in example.com.evil.test.
func Compile(patterns []string) (Origins, error) {
	var origins Origins
	for _, pattern := range patterns {
		// On its own too, so that a stray parenthesis can't escape the anchors.
		_, err := regexp.Compile(pattern)
		whole, wholeErr := regexp.Compile(`^(?:[a-z][a-z0-9+.-]*:(?://)?)?(?:` + pattern + `)$`)
		if err := cmp.Or(err, wholeErr); err != nil {
			return nil, fmt.Errorf("cors-allowed-origins: %w", err)
		}
		origins = append(origins, whole)
	}
	return origins, nil
}

func (o Origins) allow(origin string) bool {
	matches := func(pattern *regexp.Regexp) bool {
		return pattern.MatchString(origin) || pattern.MatchString(withoutDefaultPort(origin))
	}
	return origin != "" && slices.ContainsFunc(o, matches)
}

// Apply sets the headers that an allowed origin needs.
// It reports whether the request is a preflight that they answer.
func (o Origins) Apply(header http.Header, r *http.Request) (preflight bool) {
	origin := r.Header.Get("Origin")
	if !o.allow(origin) {
		return false
	}
	header.Add("Vary", "Origin")
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Allow-Credentials", "true")
	header.Set("Access-Control-Expose-Headers", "Date, Retry-After, Warning, "+source.Header+", "+source.ReasonHeader)
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, PATCH, DELETE")
	header["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	header.Set("Access-Control-Max-Age", "600")
	return true
}

// AllowUpgrade decides on a WebSocket, which no browser holds to the headers above. With no patterns
// a token is enough, as it is for the cluster: a page can't borrow one, as it could a cookie.
func (o Origins) AllowUpgrade(r *http.Request, anonymous bool) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || o.allow(origin) || len(o) == 0 && !anonymous {
		return true
	}
	// Clients that are no browsers send the server's own address.
	// Whichever scheme they name, they reached the proxy over TLS.
	parsed, err := url.Parse(withoutDefaultPort(origin))
	return err == nil && strings.EqualFold(strings.TrimSuffix(parsed.Host, ":443"), strings.TrimSuffix(r.Host, ":443"))
}

// withoutDefaultPort returns an origin as a browser would write it.
func withoutDefaultPort(origin string) string {
	scheme, _, _ := strings.Cut(origin, ":")
	switch scheme {
	case "https", "wss":
		return strings.TrimSuffix(origin, ":443")
	case "http", "ws":
		return strings.TrimSuffix(origin, ":80")
	}
	return origin
}

// Strip takes the cluster's own CORS headers out of an answer that gets ours.
func (o Origins) Strip(upstream http.Header) {
	if len(o) == 0 {
		return
	}
	for name := range upstream {
		if strings.HasPrefix(name, "Access-Control-") {
			delete(upstream, name)
		}
	}
}
