package wire

import "slices"

// The types that whole objects are reduced to.
var metadataTypes = map[Encoding]*Type{JSON: newMetadataType(JSON), Protobuf: newMetadataType(Protobuf)}

func newMetadataType(encoding Encoding) *Type {
	t := newType(encoding, metaGroup+"/v1", string(Metadata))
	t.listKind, t.typedItems = string(Metadata)+"List", true
	return t
}

// MetadataOnly returns the type of what Object.MetadataOnly gives.
func (t *Type) MetadataOnly() *Type {
	if t.Shape == Full {
		return metadataTypes[t.Encoding]
	}
	return t
}

// MetadataOnly returns the object as a PartialObjectMetadata, or a Table's row with one in place of its object.
func (o *Object) MetadataOnly() *Object {
	var body []byte
	switch {
	case o.typ.Shape == Metadata:
		return o
	case o.typ.Encoding == Protobuf:
		body = appendField(nil, objectMeta, new(fieldReader).field(o.body, objectMeta))
	case o.typ.Shape == Table:
		metadata := member(o.body, "object", "metadata")
		if metadata == nil {
			return o
		}
		reduced := slices.Concat(metadataTypes[JSON].head, []byte(`"metadata":`), metadata, []byte("}"))
		body = replaceMember(o.body, reduced, "object")
	default:
		body = slices.Concat([]byte(`{"metadata":`), member(o.body, "metadata"), []byte("}"))
	}
	reduced := o.withBody(body)
	reduced.typ, reduced.typed, reduced.serial = o.typ.MetadataOnly(), false, o.serial.after(cutToMetadata)
	return reduced
}
