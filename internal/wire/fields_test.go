package wire

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type marshaler interface{ Marshal() ([]byte, error) }

// The table's field numbers are held against the generated code: a value is put at each
// label's JSON path, and must be found there in both encodings, and nowhere else.
func TestEachSelectableFieldIsReadFromBothEncodings(t *testing.T) {
	for of, empty := range map[kind]marshaler{
		{"v1", "Pod"}: &corev1.Pod{}, {"v1", "Node"}: &corev1.Node{}, {"v1", "Namespace"}: &corev1.Namespace{},
		{"v1", "Service"}: &corev1.Service{}, {"v1", "Secret"}: &corev1.Secret{}, {"v1", "Event"}: &corev1.Event{},
		{"v1", "ReplicationController"}:                         &corev1.ReplicationController{},
		{"batch/v1", "Job"}:                                     &batchv1.Job{},
		{"events.k8s.io/v1", "Event"}:                           &eventsv1.Event{},
		{"certificates.k8s.io/v1", "CertificateSigningRequest"}: &certificatesv1.CertificateSigningRequest{},
		{"certificates.k8s.io/v1", "ClusterTrustBundle"}:        &certificatesv1.ClusterTrustBundle{},
		{"certificates.k8s.io/v1", "PodCertificateRequest"}:     &certificatesv1.PodCertificateRequest{},
		{"resource.k8s.io/v1", "ResourceSlice"}:                 &resourcev1.ResourceSlice{},
	} {
		for label, field := range selectableFields[of] {
			value := map[string]string{"": `"some"`, absentBoolean: "true", absentNumber: "300"}[field.absent]
			for _, path := range field.paths {
				for _, o := range encodeBoth(t, of, empty, path.json, value) {
					if got := o.Field(label); got != strings.Trim(value, `"`) {
						t.Errorf("%v in %s: %s is %q, want %s", of, o.typ.Encoding, label, got, value)
					}
				}
			}
			for _, o := range encodeBoth(t, of, empty, "metadata.name", `"a"`) {
				if got := o.Field(label); got != field.absent {
					t.Errorf("%v in %s: an absent %s is %q", of, o.typ.Encoding, label, got)
				}
			}
		}
	}
}

func encodeBoth(t *testing.T, of kind, empty marshaler, path, value string) []*Object {
	t.Helper()
	content := map[string]any{}
	var parsed any
	typed := reflect.New(reflect.TypeOf(empty).Elem()).Interface().(marshaler)
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	must(json.Unmarshal([]byte(value), &parsed))
	must(unstructured.SetNestedField(content, parsed, strings.Split(path, ".")...))
	document, err := json.Marshal(content)
	must(err)
	must(json.Unmarshal(document, typed))
	asJSON, err := json.Marshal(typed)
	must(err)
	asProtobuf, err := typed.Marshal()
	must(err)
	return []*Object{
		{typ: newType(JSON, of.apiVersion, of.name), body: asJSON},
		{typ: newType(Protobuf, of.apiVersion, of.name), body: asProtobuf},
	}
}

func TestACustomResourcesFieldIsReadAtItsPath(t *testing.T) {
	const body = `{"spec":{"text":"a\u00e9","number":-7,"flag":false,"null":null}}`
	whole := &Object{typ: newType(JSON, "example.com/v1", "Pod"), body: []byte(body)}
	row := &Object{typ: newType(JSON, "meta.k8s.io/v1", "Table"), body: []byte(`{"cells":[],"object":` + body + `}`)}
	for label, want := range map[string]string{
		"spec.text": "aé", "spec.number": "-7", "spec.flag": "false", "spec.null": "", "spec.hostNetwork": "", "a.b.c": "",
	} {
		if whole.Field(label) != want || row.Field(label) != want {
			t.Errorf("%s is %q, and %q in a row; want %q", label, whole.Field(label), row.Field(label), want)
		}
	}
}
