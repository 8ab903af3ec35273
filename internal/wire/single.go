package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NegotiateObject is Negotiate for a GET of one object, which names its shapes as a watch does.
func NegotiateObject(accept string) (Preference, bool) {
	preference, known := Negotiate(accept, true)
	return preference, known && !strings.Contains(accept, "stream")
}

// Document returns a whole object or its metadata as the server answers a GET of it.
func (o *Object) Document() []byte {
	if o.typ.Encoding == Protobuf {
		return append(appendField(slices.Clone(o.typ.head), unknownRaw, o.body), protobufTail...)
	}
	start, body := startTypedJSON(nil, o)
	return slices.Concat(start, body, []byte("\n"))
}

// ErrStatus is an answer that holds a Status in place of an object.
var ErrStatus = errors.New("the answer is a Status")

// ObjectMeta reads the metadata of the one object that an answer holds: whole, as metadata, or as
// a Table's only row. Any other answer is an error, which for a Status is ErrStatus.
func (e Encoding) ObjectMeta(document []byte) (*metav1.ObjectMeta, error) {
	read := jsonObjectMeta
	if e == Protobuf {
		read = protobufObjectMeta
	}
	meta, err := read(document)
	if err == nil && meta.Name == "" {
		return nil, fmt.Errorf("%w: not one object", ErrMalformed)
	}
	return meta, err
}

func isStatus(apiVersion, kind string) bool { return apiVersion == "v1" && kind == "Status" }

func jsonObjectMeta(document []byte) (*metav1.ObjectMeta, error) {
	document, err := compactJSON(slices.Clone(document))
	if err != nil {
		return nil, err
	}
	apiVersion, kind := text(member(document, "apiVersion")), text(member(document, "kind"))
	if isStatus(apiVersion, kind) {
		return nil, ErrStatus
	}
	if shapeOf(apiVersion, kind) == Table {
		rows := slices.Collect(elements(member(document, "rows")))
		if len(rows) != 1 {
			return nil, ErrMalformed
		}
		document = member(rows[0], "object")
	}
	meta := &metav1.ObjectMeta{}
	return meta, json.Unmarshal(member(document, "metadata"), meta)
}

func protobufObjectMeta(document []byte) (*metav1.ObjectMeta, error) {
	var r fieldReader
	apiVersion, kind, raw := r.unwrap(document)
	if isStatus(apiVersion, kind) {
		return nil, ErrStatus
	}
	encoded := r.field(raw, objectMeta)
	// A list has a ListMeta in the same place, with other fields under the same numbers.
	if r.err != nil || strings.HasSuffix(kind, "List") {
		return nil, ErrMalformed
	}
	meta := &metav1.ObjectMeta{}
	return meta, meta.Unmarshal(encoded)
}
