package identity

import (
	"net"
	"net/http"
	"slices"
	"strings"
)

const forwardedFor = "X-Forwarded-For"

// originHeaders are those from which the cluster's audit log tells where a request came from.
var originHeaders = [...]string{"User-Agent", "Audit-Id", "X-Real-Ip", forwardedFor}

// origin has the values of originHeaders. They go with every request that is made as a consumer,
// so that the audit log traces an access check or a dedicated watch as it does a forwarded request.
type origin [len(originHeaders)][]string

func originOf(r *http.Request) (o origin) {
	client, _, err := net.SplitHostPort(r.RemoteAddr)
	for i, name := range originHeaders {
		o[i] = r.Header[name]
		if name == forwardedFor && err == nil {
			o[i] = []string{strings.Join(append(slices.Clip(o[i]), client), ", ")}
		}
	}
	return o
}

func (o *origin) addTo(header http.Header) {
	for i, values := range o {
		if values != nil {
			header[originHeaders[i]] = values
		}
	}
}
