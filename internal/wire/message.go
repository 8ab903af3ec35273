package wire

import (
	"bytes"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Message is a compiled-in Kubernetes type, such as a Status.
type Message interface {
	GetObjectKind() schema.ObjectKind
	Unmarshal(protobuf []byte) error
}

// Unmarshal decodes a document in either encoding. The message gets the kind that the document states.
func Unmarshal(document []byte, into Message) error {
	if !bytes.HasPrefix(document, []byte(protobufMagic)) {
		return json.Unmarshal(document, into)
	}
	var r fieldReader
	apiVersion, kind, raw := r.unwrap(document)
	if r.err != nil {
		return r.err
	}
	into.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(apiVersion, kind))
	return into.Unmarshal(raw)
}
