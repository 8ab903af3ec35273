package clientconfig

import (
	"errors"
	"net/url"
	"strings"
)

// ParseConnectURL reads the URL of a proxy's --connect-listen.
func ParseConnectURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Hostname() == "" || u.Port() == "0" || *u != (url.URL{Scheme: "http", Host: u.Host}) {
		return nil, errors.New("--proxy-url: want http://HOST:PORT, where the proxy's --connect-listen is reached; " +
			"the TLS is inside the tunnel")
	}
	return u, nil
}
