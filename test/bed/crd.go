package bed

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
)

// CRD is a custom resource with one version, v1. CreateCRD fills in what is empty.
type CRD struct {
	// Group defaults to one that no other test has.
	Group string
	// Kind defaults to a unique one, so that counts by resource are a test's own. Plural defaults to Kind's.
	Kind, Plural  string
	ClusterScoped bool
	// Schema is the openAPIV3Schema. The default keeps every field.
	Schema Map
	// Columns are the additionalPrinterColumns.
	Columns []Map
	// SelectableFields are JSON paths, such as .spec.value.
	SelectableFields []string
}

// APIVersion is GROUP/v1.
func (d CRD) APIVersion() string { return d.Group + "/v1" }

// Path returns the collection in one namespace or, given "", in all.
func (d CRD) Path(namespace string) string { return Collection(d.APIVersion(), d.Plural, namespace) }

const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// DefinitionPath is where the definition itself is read, changed and deleted.
func (d CRD) DefinitionPath() string { return definitions + "/" + d.Plural + "." + d.Group }

// Object returns an object of this kind, with spec.value and labels given as "name=value". It also serves as a merge patch.
func (d CRD) Object(name, value string, labels ...string) Map {
	return Map{"apiVersion": d.APIVersion(), "kind": d.Kind, "metadata": metadata(name, labels), "spec": Map{"value": value}}
}

// PostCRD creates a definition and does not wait for it to be served.
func (c *Client) PostCRD(d CRD) CRD {
	c.t.Helper()
	d.Group = cmp.Or(d.Group, UniqueName("test")+".example.com")
	d.Kind = cmp.Or(d.Kind, strings.ReplaceAll(UniqueName("Widget"), "-", ""))
	d.Plural = cmp.Or(d.Plural, strings.ToLower(d.Kind)+"s")
	if d.Schema == nil {
		d.Schema = Map{"type": "object", "x-kubernetes-preserve-unknown-fields": true}
	}
	scope := "Namespaced"
	if d.ClusterScoped {
		scope = "Cluster"
	}
	var selectable []Map
	for _, path := range d.SelectableFields {
		selectable = append(selectable, Map{"jsonPath": path})
	}
	c.Create(definitions, Map{
		"metadata": Map{"name": d.Plural + "." + d.Group},
		"spec": Map{
			"group": d.Group, "scope": scope, "names": Map{"kind": d.Kind, "plural": d.Plural},
			"versions": []Map{{
				"name": "v1", "served": true, "storage": true, "schema": Map{"openAPIV3Schema": d.Schema}, "additionalPrinterColumns": d.Columns,
				"selectableFields": selectable,
			}},
		},
	})
	return d
}

// CreateCRD creates a definition and waits until it is served. For five seconds
// after that, the API server holds each create of such an object for two.
func (c *Client) CreateCRD(d CRD) CRD {
	c.t.Helper()
	d = c.PostCRD(d)
	c.WaitServed(d)
	return d
}

// WaitServed waits until a custom resource is in discovery, and the server's watch cache for it is ready.
func (c *Client) WaitServed(d CRD) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if discovery := c.Do(http.MethodGet, "/apis/"+d.APIVersion(), nil); !strings.Contains(string(discovery.Body), `"`+d.Plural+`"`) {
			return fmt.Errorf("%s is not in the discovery of %s", d.Plural, d.APIVersion())
		}
		return c.Probe(d.Path("") + "?resourceVersion=0")
	})
}
