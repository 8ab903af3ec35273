package clustersecret

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
)

// Annotation is on each of Argo CD's Secrets that has been attached. Its name and format are stored in users'
// clusters, so every later release must read them.
const Annotation = "watchproxy.io/direct"

// Proxy is what an attached Secret says in place of its own values.
type Proxy struct {
	URL, ServerName string
	CA              []byte
}

// record is the content of the Annotation.
type record struct {
	// ProxyURL and ServerName are what was written. A config with neither has been put back by its owner.
	ProxyURL   string `json:"proxyUrl"`
	ServerName string `json:"serverName"`
	Old        fields `json:"old"`
}

// fields are the values that attaching changes, each as JSON, or nil where the config has no such key.
type fields struct {
	ProxyURL   json.RawMessage `json:"proxyUrl,omitempty"`
	CAData     json.RawMessage `json:"caData,omitempty"`
	ServerName json.RawMessage `json:"serverName,omitempty"`
	Insecure   json.RawMessage `json:"insecure,omitempty"`
	// NoTLS is "absent" or "null" for a config whose tlsClientConfig is.
	NoTLS string `json:"tlsClientConfig,omitempty"`
}

const absent, null = "absent", "null"

// Attach returns the config and the Annotation with which one of Argo CD's Secrets leads through the proxy.
// For a Secret that is attached already, the Annotation still has the cluster's own values.
func Attach(s *Secret, proxy Proxy) (config []byte, annotation string, err error) {
	direct, err := Detach(s)
	if err != nil {
		return nil, "", err
	}
	parsed, err := parseArgoConfig(direct)
	if err != nil {
		return nil, "", err
	}
	if parsed.ProxyURL == proxy.URL {
		return nil, "", fmt.Errorf("it names this proxy already, but has no %s annotation with the cluster's own CA",
			Annotation)
	}
	if old, err := url.Parse(parsed.ProxyURL); err != nil || old.User != nil {
		return nil, "", errors.New("its proxyUrl may hold a password, which Argo CD would show in the annotation")
	}
	edited := object(direct)
	old, err := edited.swapFields(fields{
		ProxyURL: encode(proxy.URL), CAData: encode(proxy.CA), ServerName: encode(proxy.ServerName),
		Insecure: encode(false),
	})
	return edited, string(encode(record{proxy.URL, proxy.ServerName, old})), err
}

// Detach returns the config that leads to the cluster itself. Unless something else has edited the Secret,
// that is byte for byte what it had before Attach. Such edits, a new token for one, are kept.
func Detach(s *Secret) ([]byte, error) {
	config := object(s.Data["config"])
	annotation, attached := s.Annotations[Annotation]
	if !attached {
		return config, nil
	}
	var r record
	if json.Unmarshal([]byte(annotation), &r) != nil || r.ProxyURL == "" || r.ServerName == "" {
		return nil, fmt.Errorf("its %s annotation is damaged", Annotation)
	}
	now, err := parseArgoConfig(config)
	if err != nil {
		return nil, err
	}
	if now.ProxyURL != r.ProxyURL && now.TLS.ServerName != r.ServerName {
		return config, nil
	}
	_, err = config.swapFields(r.Old)
	return config, err
}

// swapFields puts the values in a config, and returns those that it had.
func (o *object) swapFields(next fields) (old fields, err error) {
	const key = "tlsClientConfig"
	text, err := o.swap(key, json.RawMessage("{}"))
	if err != nil {
		return old, err
	}
	tls := object(text)
	if text == nil || string(text) == null {
		old.NoTLS, tls = cmp.Or(string(text), absent), object("{}")
	}
	var errs [5]error
	old.CAData, errs[0] = tls.swap("caData", next.CAData)
	old.ServerName, errs[1] = tls.swap("serverName", next.ServerName)
	old.Insecure, errs[2] = tls.swap("insecure", next.Insecure)
	switch empty := string(tls) == "{}"; {
	case empty && next.NoTLS == absent:
		tls = nil
	case empty && next.NoTLS == null:
		tls = object(null)
	}
	_, errs[3] = o.swap(key, json.RawMessage(tls))
	old.ProxyURL, errs[4] = o.swap("proxyUrl", next.ProxyURL)
	return old, cmp.Or(errs[:]...)
}

// encode differs from json.Marshal in that it leaves the text of a json.RawMessage as it is.
func encode[T string | bool | []byte | record](value T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these types always encode
	return bytes.TrimSpace(text.Bytes())
}
