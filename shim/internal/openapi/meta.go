package openapi

import (
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const metaPackage = "io.k8s.apimachinery.pkg.apis.meta.v1."

// addTypeAndObjectMeta gives a kind the fields that its CRD leaves implicit.
func (m *model) addTypeAndObjectMeta() {
	if m.Properties == nil {
		m.Properties = map[string]*model{}
	}
	docs := metav1.TypeMeta{}.SwaggerDoc()
	for _, name := range []string{"apiVersion", "kind"} {
		m.Properties[name] = &model{Type: "string", Description: docs[name]}
	}
	m.Properties["metadata"] = reference(metaPackage + "ObjectMeta")
	m.Properties["metadata"].Description = metav1.PartialObjectMetadata{}.SwaggerDoc()["metadata"]
}

// metaModels returns ObjectMeta and what it refers to. They come from the Go types, so that they keep up with them.
func metaModels() models {
	all := models{
		metaPackage + "Time":     {Type: "string", Format: "date-time"},
		metaPackage + "FieldsV1": {Type: "object"},
	}
	all.describe(reflect.TypeFor[metav1.ObjectMeta]())

	// The Go types state these in comments only.
	fields := all[metaPackage+"ObjectMeta"].Properties
	fields["finalizers"].ListType = "set"
	fields["managedFields"].ListType = "atomic"
	fields["ownerReferences"].ListType, fields["ownerReferences"].ListMapKeys = "map", []string{"uid"}
	all[metaPackage+"OwnerReference"].MapType = "atomic"
	return all
}

func (all models) describe(t reflect.Type) *model {
	switch t.Kind() {
	case reflect.Pointer:
		return all.describe(t.Elem())
	case reflect.Bool:
		return &model{Type: "boolean"}
	case reflect.Int32, reflect.Int64:
		return &model{Type: "integer", Format: t.Kind().String()}
	case reflect.Slice:
		return &model{Type: "array", Items: all.describe(t.Elem())}
	case reflect.Map:
		return &model{Type: "object", AdditionalProperties: &modelOrBool{model: all.describe(t.Elem())}}
	case reflect.Struct:
		name := metaPackage + t.Name()
		if all[name] == nil {
			all[name] = all.describeStruct(t)
		}
		return reference(name)
	default:
		return &model{Type: "string"}
	}
}

func (all models) describeStruct(t reflect.Type) *model {
	var docs map[string]string
	if documented, ok := reflect.TypeAssert[interface{ SwaggerDoc() map[string]string }](reflect.Zero(t)); ok {
		docs = documented.SwaggerDoc()
	}
	m := &model{Type: "object", Description: docs[""], Properties: map[string]*model{}}
	for field := range t.Fields() {
		name, _, optional := strings.Cut(field.Tag.Get("json"), ",")
		property := all.describe(field.Type)
		property.Description = docs[name]
		property.PatchStrategy, property.PatchMergeKey = field.Tag.Get("patchStrategy"), field.Tag.Get("patchMergeKey")
		m.Properties[name] = property
		if !optional {
			m.Required = append(m.Required, name)
		}
	}
	return m
}
