// Package source names who answered a request, for response headers, logs and metrics.
package source

// The response headers that say who answered, and why.
const (
	Header       = "X-Watchproxy-Source"
	ReasonHeader = "X-Watchproxy-Reason"
)

// Source is who answered.
type Source string

// The sources.
const (
	Cache     Source = "cache"
	Dedicated Source = "dedicated"
	Forward   Source = "forward"
	Shim      Source = "shim"
	// Proxy is a refusal or an error of the proxy's own.
	Proxy Source = "proxy"
)
