package openapi

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
)

type models map[string]*model

// document is the part of OpenAPI v3 that Kubernetes clients read.
type document struct {
	OpenAPI    string              `json:"openapi"`
	Info       info                `json:"info"`
	Paths      map[string]pathItem `json:"paths"`
	Components struct {
		Schemas models `json:"schemas"`
	} `json:"components"`
}

type info struct {
	Title   string `json:"title"`
	Version string `json:"version"`
}

// pathItem has only PATCH: from it kubectl learns a resource's kind, its patch types,
// and whether the server validates fields.
type pathItem struct {
	Parameters []parameter `json:"parameters,omitempty"`
	Patch      *operation  `json:"patch,omitempty"`
}

type operation struct {
	Kind        metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	Action      string                  `json:"x-kubernetes-action,omitempty"`
	Parameters  []parameter             `json:"parameters,omitempty"`
	Responses   map[string]response     `json:"responses"`
	RequestBody *requestBody            `json:"requestBody,omitempty"` // v3
	Consumes    []string                `json:"consumes,omitempty"`    // v2
}

type parameter struct {
	Name     string `json:"name"`
	In       string `json:"in"`
	Required bool   `json:"required,omitempty"`
	Schema   *model `json:"schema,omitempty"` // v3
	Type     string `json:"type,omitempty"`   // v2
}

type response struct {
	Description string `json:"description"`
}

func responseOK() map[string]response { return map[string]response{"200": {"OK"}} }

type requestBody struct {
	Content map[string]struct{} `json:"content"`
}

func newDocument() *document {
	d := &document{OpenAPI: "3.0.0", Info: info{"Kubernetes, as filled in by watchproxy", "unversioned"}, Paths: map[string]pathItem{}}
	d.Components.Schemas = metaModels()
	return d
}

// add describes a resource. Without a schema, its kind may hold anything.
func (d *document) add(r discovery.Resource, crdSchema json.RawMessage) {
	kind := metav1.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
	m := &model{}
	if json.Unmarshal(crdSchema, m) != nil {
		m = &model{Type: "object", Description: "The cluster doesn't publish the fields of this kind.", extensions: extensions{PreserveUnknown: true}}
	}
	m.visit(func(nested *model) {
		if nested.Embedded {
			nested.addTypeAndObjectMeta()
			for _, name := range []string{"kind", "apiVersion"} {
				if !slices.Contains(nested.Required, name) {
					nested.Required = append(nested.Required, name)
				}
			}
		}
	})
	m.addTypeAndObjectMeta()
	m.Kinds = []metav1.GroupVersionKind{kind}
	d.Components.Schemas[modelName(kind)] = m

	text := &model{Type: "string"}
	collection := apipath.Collection{GroupVersionResource: r.GroupVersionResource}
	item := pathItem{Parameters: []parameter{{Name: "name", In: "path", Required: true, Schema: text}}}
	if r.Namespaced {
		collection.Namespace = "{namespace}"
		item.Parameters = append(item.Parameters, parameter{Name: "namespace", In: "path", Required: true, Schema: text})
	}
	item.Patch = &operation{
		Kind:      kind,
		Action:    "patch",
		Responses: responseOK(),
		// Strategic merge is left out, so that kubectl computes such a patch from its own types and not from an empty model.
		RequestBody: &requestBody{map[string]struct{}{"application/json-patch+json": {}, "application/merge-patch+json": {}, "application/apply-patch+yaml": {}}},
	}
	for _, name := range []string{"dryRun", "fieldManager", "fieldValidation"} {
		item.Patch.Parameters = append(item.Patch.Parameters, parameter{Name: name, In: "query", Schema: text})
	}
	d.Paths[collection.Path()+"/{name}"] = item
}

// merge takes over another document's paths and models. A model such as DeleteOptions
// is in many documents, and keeps the kinds of all.
func (d *document) merge(other *document) {
	for path, item := range other.Paths {
		if item.Patch != nil {
			d.Paths[path] = item
		}
	}
	for name, m := range other.Components.Schemas {
		if m == nil {
			continue
		}
		if known := d.Components.Schemas[name]; known != nil {
			for _, kind := range known.Kinds {
				if !slices.Contains(m.Kinds, kind) {
					m.Kinds = append(m.Kinds, kind)
				}
			}
		}
		d.Components.Schemas[name] = m
	}
}

// modelName follows the API server. By that name Argo CD finds its own schema of a built-in kind.
func modelName(kind metav1.GroupVersionKind) string {
	labels := strings.Split(kind.Group, ".")
	switch {
	case kind.Group == "":
		labels = []string{"io.k8s.api.core"}
	case apipath.IsBuiltIn(kind.Group):
		labels = []string{"io.k8s.api", labels[0]}
	default:
		slices.Reverse(labels)
	}
	return strings.Join(append(labels, kind.Version, kind.Kind), ".")
}
