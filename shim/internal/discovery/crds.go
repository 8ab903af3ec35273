package discovery

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// CRDResource is where a cluster keeps its CRDs.
var CRDResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// CRD is what the shim reads of a CustomResourceDefinition. A metadata-only list fills only Metadata.
type CRD struct {
	Metadata struct {
		Name       string
		UID        string
		Generation int64
	}
	Spec struct {
		Scope    string
		Names    struct{ Kind string }
		Versions []struct {
			Name   string
			Served bool
			Schema struct{ OpenAPIV3Schema json.RawMessage }
		}
	}
	Status struct {
		Conditions []condition
	}
}

type condition struct {
	Type   string
	Status metav1.ConditionStatus
}

// GroupResource comes from the CRD's name, which the API server holds to PLURAL.GROUP.
func (c CRD) GroupResource() schema.GroupResource { return schema.ParseGroupResource(c.Metadata.Name) }

// Established reports whether the cluster serves the CRD's resource.
func (c CRD) Established() bool {
	return slices.Contains(c.Status.Conditions, condition{"Established", metav1.ConditionTrue})
}

// ListCRDs lists in one of upstream's forms.
func ListCRDs(ctx context.Context, c upstream.Client, form string) ([]CRD, error) {
	list, err := upstream.Get[struct{ Items []CRD }](ctx, c, Path(CRDResource.GroupVersion())+"/"+CRDResource.Resource, form)
	return list.Items, err
}
