package clustersecret

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"github.com/watchproxy/watchproxy/internal/cabundle"
	"github.com/watchproxy/watchproxy/internal/tunnel"
)

// An attached Secret's proxyUrl has a tag as its user's name, and a query that clients never send. The query has
// what the URL took the place of, as JSON, under these keys. They are stored in users' clusters.
const (
	oldProxyURL   = "proxyUrl"
	oldServerName = "serverName"
	oldCAData     = "caData"
	oldTLS        = "tlsClientConfig"
	// newServerName is there only if serverName was set.
	newServerName = "name"
)

const configKey = "config"

// TagOf returns the tag that attaching gives a Secret.
func TagOf(s *Secret) string { return tunnel.TagPrefix + s.Namespace + "." + s.Name }

func attachArgoCD(s *Secret, proxy Proxy) (Edit, error) {
	config, _, err := directConfig(s)
	if err != nil {
		return Edit{}, err
	}
	direct, err := parseArgoConfig(config)
	if err != nil {
		return Edit{}, err
	}
	if proxy.URL != "" && direct.ProxyURL == proxy.URL {
		return Edit{}, errors.New("it names this proxy already, but its " + Annotation + " annotation, " +
			"with the cluster's own CA, is lost; write the Secret anew")
	}
	old := url.Values{}
	setTLS := func(key string, value json.RawMessage) json.RawMessage {
		was, noTLS, failed := config.swapTLS(key, value, "")
		setGiven(old, oldTLS, noTLS)
		err = cmp.Or(err, failed)
		return was
	}
	switch own := direct.TLS.CAData; {
	case direct.TLS.Insecure: // it trusts the proxy as it is, and client-go would refuse a CA
	case len(own) > 0:
		setTLS("caData", encode(cabundle.Add(own, proxy.CA)))
	case proxy.URL != "": // ours takes the place of the system's, but all its requests go to the proxy
		setGiven(old, oldCAData, string(setTLS("caData", encode(cabundle.Add(nil, proxy.CA)))))
	}
	if proxy.ServerName != "" {
		old.Set(newServerName, proxy.ServerName)
		setGiven(old, oldServerName, string(setTLS("serverName", encode(proxy.ServerName))))
	}
	if proxy.URL != "" && err == nil {
		err = config.setProxyURL(proxy.URL, TagOf(s), old)
	}
	return Edit{configKey, config}, err
}

func setGiven(values url.Values, key, value string) {
	if value != "" {
		values.Set(key, value)
	}
}

func (o *object) setProxyURL(proxyURL, tag string, old url.Values) error {
	u, err := url.Parse(proxyURL)
	if err != nil {
		return err
	}
	was, err := o.swap("proxyUrl", json.RawMessage(null))
	if err != nil {
		return err
	}
	setGiven(old, oldProxyURL, string(was))
	u.User, u.RawQuery = url.User(tag), old.Encode()
	_, err = o.swap("proxyUrl", encode(u.String()))
	return err
}

func detachArgoCD(s *Secret) (Edit, error) {
	config, _, err := directConfig(s)
	return Edit{configKey, config}, err
}

// directConfig returns the config that leads to the cluster itself, and what it has taken out for that.
func directConfig(s *Secret) (object, Added, error) {
	config, added, err := withoutVersion1(s)
	if err != nil {
		return nil, added, err
	}
	now, err := parseArgoConfig(config)
	if err != nil {
		return nil, added, err
	}
	var old url.Values
	if u, err := url.Parse(now.ProxyURL); err == nil && isTag(u.User) {
		old, added.Tag, added.ProxyURL = u.Query(), u.User.Username(), u.Scheme+"://"+u.Host
	}
	var errs [3]error
	if name := old.Get(newServerName); name != "" && name == now.TLS.ServerName {
		added.ServerName = name
		_, _, errs[0] = config.swapTLS("serverName", raw(old.Get(oldServerName)), old.Get(oldTLS))
	}
	own, cas := cabundle.Split(now.TLS.CAData)
	if added.CAs = cas; cas != nil {
		value := raw(old.Get(oldCAData))
		if len(own) > 0 {
			value = encode(own)
		}
		_, _, errs[1] = config.swapTLS("caData", value, old.Get(oldTLS))
	}
	if added.Tag != "" {
		_, errs[2] = config.swap("proxyUrl", raw(old.Get(oldProxyURL)))
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, added, err
	}
	if _, err := parseArgoConfig(config); err != nil {
		return nil, added, errors.New("the query of its proxyUrl is damaged")
	}
	return config, added, nil
}

func isTag(user *url.Userinfo) bool {
	_, hasPassword := user.Password()
	return !hasPassword && strings.HasPrefix(user.Username(), tunnel.TagPrefix)
}

// raw returns nil for no text.
func raw(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

const absent, null = "absent", "null"

// swapTLS is swap for a key of tlsClientConfig. noTLS is absent or null if that was, and it becomes so again if it is
// left empty and emptyAs says which.
func (o *object) swapTLS(key string, value json.RawMessage, emptyAs string) (old json.RawMessage, noTLS string, err error) {
	const tlsKey = "tlsClientConfig"
	text, err := o.swap(tlsKey, json.RawMessage("{}"))
	if err != nil {
		return nil, "", err
	}
	tls := object(text)
	if text == nil || string(text) == null {
		noTLS, tls = cmp.Or(string(text), absent), object("{}")
	}
	old, err = tls.swap(key, value)
	switch empty := string(tls) == "{}"; {
	case err != nil:
		return nil, "", err
	case empty && emptyAs == absent:
		tls = nil
	case empty && emptyAs == null:
		tls = object(null)
	}
	_, err = o.swap(tlsKey, json.RawMessage(tls))
	return old, noTLS, err
}

// encode differs from json.Marshal in that it leaves "&" as it is.
func encode[T string | []byte](value T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these types always encode
	return bytes.TrimSpace(text.Bytes())
}
