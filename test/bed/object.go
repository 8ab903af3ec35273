package bed

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"maps"
	"strings"
)

// Map is a JSON object.
type Map map[string]any

// With returns a copy that also has the other's keys.
func (m Map) With(other Map) Map {
	merged := maps.Clone(m)
	maps.Copy(merged, other)
	return merged
}

// Meta is the metadata that tests compare.
type Meta struct {
	Name, Namespace, UID, ResourceVersion string
	Labels, Annotations                   map[string]string
}

// Object is any object: the server's bytes, and its parsed metadata.
type Object struct {
	Meta
	Raw []byte
}

// UnmarshalJSON keeps the bytes.
func (o *Object) UnmarshalJSON(data []byte) error {
	var parsed struct{ Metadata Meta }
	err := json.Unmarshal(data, &parsed)
	*o = Object{Meta: parsed.Metadata, Raw: bytes.Clone(data)}
	return err
}

// MarshalJSON returns the bytes.
func (o Object) MarshalJSON() ([]byte, error) { return o.Raw, nil }

// Decode parses the whole object.
func (o Object) Decode(t T, into any) {
	t.Helper()
	decode(t, o.Raw, into)
}

// Key is namespace/name.
func (o Object) Key() string { return o.Namespace + "/" + o.Name }

func (o Object) String() string { return o.Key() + "@" + o.ResourceVersion }

// List is a collection, or one page of it.
type List struct {
	Metadata struct {
		ResourceVersion, Continue string
		RemainingItemCount        *int
	}
	Items []Object
}

// Names returns the items' names, in order.
func (l List) Names() []string {
	names := make([]string, len(l.Items))
	for i, item := range l.Items {
		names[i] = item.Name
	}
	return names
}

// UniqueName returns the prefix, a dash and eight random characters.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// Query adds encoded parameters, such as "limit=1", to a path that may have some.
func Query(path, parameters string) string {
	if strings.Contains(path, "?") {
		return path + "&" + parameters
	}
	return path + "?" + parameters
}

// Collection returns the path of a resource, in one namespace or, given "", in all. The apiVersion is like "v1" or "apps/v1".
func Collection(apiVersion, resource, namespace string) string {
	path := "/api/" + apiVersion
	if strings.Contains(apiVersion, "/") {
		path = "/apis/" + apiVersion
	}
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + resource
}

// ConfigMaps returns the path of the ConfigMaps in one namespace or, given "", in all.
func ConfigMaps(namespace string) string { return Collection("v1", "configmaps", namespace) }

// ConfigMap returns a ConfigMap with one key, "value", and labels given as "name=value". It also serves as a merge patch.
func ConfigMap(name, value string, labels ...string) Map {
	return Map{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(name, labels), "data": Map{"value": value}}
}

func metadata(name string, labels []string) Map {
	pairs := Map{}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		pairs[key] = value
	}
	return Map{"name": name, "labels": pairs}
}

// NewNamespace creates a namespace that no other test has, and returns its name.
func (c *Client) NewNamespace() string {
	c.t.Helper()
	return c.CreateNamespace(UniqueName("test"))
}

// CreateNamespace creates a namespace and returns its name.
func (c *Client) CreateNamespace(name string) string {
	c.t.Helper()
	return c.Create("/api/v1/namespaces", Map{"metadata": Map{"name": name}}).Name
}
