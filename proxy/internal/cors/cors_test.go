package cors

import (
	"net/http"
	"testing"
)

func from(origin string) *http.Request {
	return &http.Request{Method: http.MethodOptions, Host: "proxy.test", Header: http.Header{"Origin": {origin}, "Access-Control-Request-Method": {"GET"}}}
}

func TestAPatternMustMatchTheWholeOrigin(t *testing.T) {
	origins, err := Compile([]string{`app\.test|https://secure\.test`})
	if err != nil {
		t.Fatal(err)
	}
	for origin, want := range map[string]bool{
		"https://app.test": true, "https://secure.test": true,
		"https://app.test.other.test": false, "https://myapp.test": false, "https://app.test:8443": false, "http://secure.test": false, "null": false,
	} {
		header := http.Header{}
		if origins.Apply(header, from(origin)) != want || (header.Get("Access-Control-Allow-Origin") == origin) != want || origins.AllowUpgrade(from(origin), false) != want {
			t.Errorf("%s: want allowed=%v, got %v", origin, want, header)
		}
	}
}

func TestWithNoPatternsAForeignPageNeedsATokenToUpgrade(t *testing.T) {
	var none Origins
	if foreign := from("https://other.test"); !none.AllowUpgrade(foreign, false) || none.AllowUpgrade(foreign, true) {
		t.Error("a foreign page is refused with a token, or let in without")
	}
	if !none.AllowUpgrade(from("https://proxy.test"), true) {
		t.Error("the proxy's own address is refused")
	}
}

func TestAPatternThatWouldEscapeItsAnchorsIsAnError(t *testing.T) {
	for _, pattern := range []string{`a)|(b`, `\Qapp.test`, `[`} {
		if _, err := Compile([]string{pattern}); err == nil {
			t.Errorf("%s was accepted", pattern)
		}
	}
}

func TestADefaultPortCountsAsNone(t *testing.T) {
	origins, err := Compile([]string{`https://dashboard\.test`})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		origin, host string
		want         bool
	}{
		{"https://proxy.test:443", "proxy.test", true},
		{"https://proxy.test", "proxy.test:443", true},
		{"http://proxy.test:443", "proxy.test", true},
		{"wss://[::1]:443", "[::1]", true},
		{"https://dashboard.test:443", "proxy.test", true},
		{"https://dashboard.test:80", "proxy.test", false},
		{"https://proxy.test:8443", "proxy.test", false},
		{"https://proxy.test", "proxy.test:7443", false},
	} {
		r := &http.Request{Host: c.host, Header: http.Header{"Origin": {c.origin}}}
		if origins.AllowUpgrade(r, false) != c.want {
			t.Errorf("%+v does not hold", c)
		}
	}
}
