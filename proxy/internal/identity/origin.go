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
type origin [len(originHeaders)]string

// originOf takes each header's first value, as the cluster does, but all the addresses that it was forwarded for.
func originOf(r *http.Request) (o origin) {
	client, _, err := net.SplitHostPort(r.RemoteAddr)
	for i, name := range originHeaders {
		o[i] = r.Header.Get(name)
		if name == forwardedFor && err == nil {
			o[i] = strings.Join(append(slices.Clip(r.Header[name]), client), ", ")
		}
	}
	return o
}

func (o *origin) addTo(header http.Header) {
	for i, value := range o {
		if value != "" {
			header[originHeaders[i]] = []string{value}
		}
	}
}
