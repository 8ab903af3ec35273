package clustersecret

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

var testProxy = Proxy{URL: "http://proxy.test:7446", ServerName: "proxy.test", CA: []byte("the proxy's CA")}

func argoSecret(config string) *Secret {
	return &Secret{Data: map[string][]byte{"server": []byte("https://a.test"), "config": []byte(config)}}
}

func attached(t *testing.T, s *Secret, proxy Proxy) *Secret {
	t.Helper()
	config, annotation, err := Attach(s, proxy)
	if err != nil {
		t.Fatal(err)
	}
	next := argoSecret(string(config))
	next.Annotations = map[string]string{Annotation: annotation}
	return next
}

var movableConfigs = []string{
	`{}`,
	`{"bearerToken":"secret"}`,
	`{"bearerToken":"secret","tlsClientConfig":null}`,
	`{"tlsClientConfig":{},"proxyUrl":null}`,
	`{"tlsClientConfig": { }, "unknown": [1, {"caData": "<&>"}]}`,
	`{"TLSClientConfig":{"CADATA":"YQ==","insecure":true},"proxyURL":"socks5://jump.test:1080"}`,
	"{\n  \"tlsClientConfig\" : {\n    \"serverName\": \"a\\u002etest\",\n    \"keyData\": \"c2VjcmV0\"\n  }\n}\n",
}

func FuzzDetachUndoesAttach(f *testing.F) {
	for _, config := range movableConfigs {
		if _, _, err := Attach(argoSecret(config), testProxy); err != nil {
			f.Errorf("%s: %v", config, err)
		}
		f.Add(config)
	}
	f.Fuzz(func(t *testing.T, config string) {
		direct := argoSecret(config)
		if _, _, err := Attach(direct, testProxy); err != nil {
			return
		}
		once := attached(t, direct, testProxy)
		want, _ := parseArgoConfig(direct.Data["config"])
		want.ProxyURL, want.TLS.ServerName, want.TLS.CAData = testProxy.URL, testProxy.ServerName, testProxy.CA
		want.TLS.Insecure = false
		if got, err := parseArgoConfig(once.Data["config"]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("attached, it is %s (%v)", once.Data["config"], err)
		}
		if twice := attached(t, once, testProxy); !reflect.DeepEqual(twice, once) {
			t.Errorf("a second attach made %s of %s", twice.Data["config"], once.Data["config"])
		}
		moved := attached(t, once, Proxy{URL: "http://other.test", ServerName: "other.test"})
		for _, s := range []*Secret{once, moved} {
			if restored, err := Detach(s); err != nil || string(restored) != config {
				t.Errorf("detached, it is %q (%v)", restored, err)
			}
		}
	})
}

// Users' clusters hold annotations in this form.
func TestTheAnnotationKeepsItsFormAndHoldsNoCredential(t *testing.T) {
	s := attached(t, argoSecret(`{"bearerToken":"secret","tlsClientConfig":{"caData":"YQ==","keyData":"Yg=="}}`), testProxy)
	const want = `{"proxyUrl":"http://proxy.test:7446","serverName":"proxy.test","old":{"caData":"YQ=="}}`
	if got := s.Annotations[Annotation]; got != want {
		t.Errorf("got %s", got)
	}
}

func TestDetachKeepsWhatWasEditedSince(t *testing.T) {
	s := attached(t, argoSecret(`{"bearerToken":"old","tlsClientConfig":{"caData":"YQ=="}}`), testProxy)
	var config map[string]json.RawMessage
	if err := json.Unmarshal(s.Data["config"], &config); err != nil {
		t.Fatal(err)
	}
	config["bearerToken"] = json.RawMessage(`"new"`)
	s.Data["config"], _ = json.Marshal(config) // in another order, as when Argo CD writes it
	if got, _ := Detach(s); string(got) != `{"bearerToken":"new","tlsClientConfig":{"caData":"YQ=="}}` {
		t.Errorf("with a new token: %s", got)
	}

	const byItsOwner = `{"bearerToken":"new","tlsClientConfig":{"caData":"Yg=="}}`
	s.Data["config"] = []byte(byItsOwner)
	if got, _ := Detach(s); string(got) != byItsOwner {
		t.Errorf("put back by its owner, with a new CA: %s", got)
	}
}

func TestAttachRefusesWhatItCouldNotUndoOrWouldDisclose(t *testing.T) {
	for config, want := range map[string]string{
		``:                              "not a JSON object",
		`["secret"]`:                    "not a JSON object",
		`{"bearerToken":secret}`:        "not a JSON object",
		`{"bearerToken":["secret"]}`:    "bearerToken in its",
		`{"proxyUrl":"","PROXYURL":""}`: "proxyUrl twice",
		`{"proxyUrl":"http://me:secret@jump.test"}`: "password",
		`{"proxyUrl":"http://proxy.test:7446"}`:     "names this proxy already",
	} {
		_, _, err := Attach(argoSecret(config), testProxy)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
	damaged := argoSecret(`{}`)
	damaged.Annotations = map[string]string{Annotation: `{"old":`}
	if _, err := Detach(damaged); err == nil {
		t.Error("a damaged annotation passed")
	}
}
