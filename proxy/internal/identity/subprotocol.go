package identity

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
)

const (
	protocolHeader = "Sec-Websocket-Protocol"
	// bearerProtocol is how a browser, which can set no header on a WebSocket, sends its token.
	bearerProtocol = "base64url.bearer.authorization.k8s.io."
)

// takeBearerProtocol removes the token from a request's subprotocols, and returns it.
func takeBearerProtocol(header http.Header) (bearer string) {
	var others []string
	found := false
	for _, line := range header[protocolHeader] {
		for protocol := range strings.SplitSeq(line, ",") {
			protocol = strings.TrimSpace(protocol)
			encoded, isBearer := strings.CutPrefix(protocol, bearerProtocol)
			if !isBearer {
				others = append(others, protocol)
				continue
			}
			found = true
			decoded, err := base64.RawURLEncoding.DecodeString(encoded)
			if err == nil && !slices.ContainsFunc(decoded, isUnprintable) {
				bearer = string(decoded)
			}
		}
	}
	if found {
		header.Del(protocolHeader)
		if len(others) > 0 {
			header.Set(protocolHeader, strings.Join(others, ", "))
		}
	}
	return bearer
}

func isUnprintable(b byte) bool { return b < ' ' || b > '~' }
