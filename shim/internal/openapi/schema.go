package openapi

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	v2RefPrefix = "#/definitions/"
	v3RefPrefix = "#/components/schemas/"
)

// model is a schema, with the keywords that CRDs and built-in types use.
type model struct {
	Ref         string `json:"$ref,omitempty"`
	Description string `json:"description,omitempty"`
	Title       string `json:"title,omitempty"`
	Type        string `json:"type,omitempty"`
	Format      string `json:"format,omitempty"`

	Properties           map[string]*model `json:"properties,omitempty"`
	Required             []string          `json:"required,omitempty"`
	AdditionalProperties *modelOrBool      `json:"additionalProperties,omitempty"`
	Items                *model            `json:"items,omitempty"`

	v3Only
	limits
	extensions
}

type v3Only struct {
	Nullable bool            `json:"nullable,omitempty"`
	Default  json.RawMessage `json:"default,omitempty"`
	AllOf    []*model        `json:"allOf,omitempty"`
	AnyOf    []*model        `json:"anyOf,omitempty"`
	OneOf    []*model        `json:"oneOf,omitempty"`
	Not      *model          `json:"not,omitempty"`
}

type limits struct {
	Enum             json.RawMessage `json:"enum,omitempty"`
	Pattern          string          `json:"pattern,omitempty"`
	Minimum          json.Number     `json:"minimum,omitempty"`
	Maximum          json.Number     `json:"maximum,omitempty"`
	ExclusiveMinimum bool            `json:"exclusiveMinimum,omitempty"`
	ExclusiveMaximum bool            `json:"exclusiveMaximum,omitempty"`
	MultipleOf       json.Number     `json:"multipleOf,omitempty"`
	MinLength        *int64          `json:"minLength,omitempty"`
	MaxLength        *int64          `json:"maxLength,omitempty"`
	MinItems         *int64          `json:"minItems,omitempty"`
	MaxItems         *int64          `json:"maxItems,omitempty"`
	MinProperties    *int64          `json:"minProperties,omitempty"`
	MaxProperties    *int64          `json:"maxProperties,omitempty"`
}

type extensions struct {
	Kinds           []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind,omitempty"`
	PreserveUnknown bool                      `json:"x-kubernetes-preserve-unknown-fields,omitempty"`
	Embedded        bool                      `json:"x-kubernetes-embedded-resource,omitempty"`
	IntOrString     bool                      `json:"x-kubernetes-int-or-string,omitempty"`
	ListType        string                    `json:"x-kubernetes-list-type,omitempty"`
	ListMapKeys     []string                  `json:"x-kubernetes-list-map-keys,omitempty"`
	MapType         string                    `json:"x-kubernetes-map-type,omitempty"`
	PatchStrategy   string                    `json:"x-kubernetes-patch-strategy,omitempty"`
	PatchMergeKey   string                    `json:"x-kubernetes-patch-merge-key,omitempty"`
	Unions          json.RawMessage           `json:"x-kubernetes-unions,omitempty"`
	Validations     json.RawMessage           `json:"x-kubernetes-validations,omitempty"`
}

type modelOrBool struct {
	model  *model
	allows bool
}

func (m *modelOrBool) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &m.model)
	}
	return json.Unmarshal(data, &m.allows)
}

func (m *modelOrBool) MarshalJSON() ([]byte, error) {
	if m.model != nil {
		return json.Marshal(m.model)
	}
	return json.Marshal(m.allows)
}

// reference wraps the $ref, because v3 ignores whatever stands beside one.
func reference(name string) *model {
	return &model{v3Only: v3Only{AllOf: []*model{{Ref: v3RefPrefix + name}}}}
}

// visit calls edit for the model and then for those nested in what is left of it.
func (m *model) visit(edit func(*model)) {
	if m == nil {
		return
	}
	edit(m)
	for _, property := range m.Properties {
		property.visit(edit)
	}
	m.Items.visit(edit)
	if m.AdditionalProperties != nil {
		m.AdditionalProperties.model.visit(edit)
	}
}

// downgrade turns one level of a v3 model into v2. Where v2 can't say what is allowed,
// the model says less, so that no client rejects an object that the server would take.
func (m *model) downgrade() {
	if len(m.AllOf) == 1 && m.AllOf[0] != nil && m.AllOf[0].Ref != "" {
		m.Ref = m.AllOf[0].Ref
	}
	if m.Ref != "" {
		m.Ref = v2RefPrefix + strings.TrimPrefix(m.Ref, v3RefPrefix)
		m.Type, m.Properties = "", nil
	}
	// Quantity and IntOrString are one of two types in v3, and strings in v2.
	if m.Type == "" && !m.IntOrString && slices.ContainsFunc(m.OneOf, func(o *model) bool { return o != nil && o.Type == "string" }) {
		m.Type = "string"
	}
	m.Required = slices.DeleteFunc(m.Required, func(name string) bool { return m.Properties[name] != nil && m.Properties[name].Nullable })
	if values := m.AdditionalProperties; values != nil && values.model != nil && values.model.Nullable {
		m.Required = nil
	}
	switch {
	case m.PreserveUnknown && len(m.Kinds) > 0:
		*m = model{Type: "object", Description: m.Description, extensions: extensions{Kinds: m.Kinds}}
	case m.PreserveUnknown, m.Nullable:
		m.Type, m.Properties, m.Items = "", nil, nil
	case m.Type == "array" && m.Items == nil:
		m.Type = ""
	}
	m.v3Only = v3Only{}
}
