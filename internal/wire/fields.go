package wire

import (
	"strconv"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
)

// fieldValue is one selectable field of an object, in a list of those that have been read.
type fieldValue struct {
	label, value string
	next         *fieldValue
}

// maxFieldValues is above the labels of any type, so that no run of selectors makes an object grow without end.
const maxFieldValues = 16

// fieldValues remembers the fields that selectors have asked an object for. Any goroutine may use it.
type fieldValues struct{ first atomic.Pointer[fieldValue] }

// Field returns the value that the API server's field selectors see under a label, other than the name and
// the namespace. The object must be whole, or a Table's row that holds it whole. A label that is no
// built-in one is read as a custom resource's: as a path in JSON, at which nothing is "".
//
// Each field is read once, however many watchers select by it.
func (o *Object) Field(label string) string {
	first, count := o.fields.first.Load(), 0
	for known := first; known != nil; known = known.next {
		if known.label == label {
			return known.value
		}
		count++
	}
	value := o.readField(label)
	if count < maxFieldValues {
		o.fields.first.CompareAndSwap(first, &fieldValue{strings.Clone(label), value, first})
	}
	return value
}

func (o *Object) readField(label string) string {
	body, of := o.body, kind{o.typ.APIVersion, o.typ.Kind}
	if o.typ.Shape == Table {
		body = member(body, "object")
		of = kind{text(member(body, "apiVersion")), text(member(body, "kind"))}
	}
	field, builtIn := selectableFields[of][label]
	if !builtIn {
		field = selectableField{paths: []fieldPath{{json: label}}}
	}
	for _, path := range field.paths {
		var value string
		if o.typ.Encoding == Protobuf {
			value = protobufScalar(body, path.protobuf, field.absent)
		} else {
			value = jsonScalar(member(body, strings.Split(path.json, ".")...))
		}
		if value != "" {
			return value
		}
	}
	return field.absent
}

func jsonScalar(value []byte) string {
	if len(value) == 0 || value[0] == '"' || string(value) == "null" {
		return text(value)
	}
	return string(value)
}

// protobufScalar follows a path of field numbers. What a field is when absent tells a boolean from a number.
func protobufScalar(message []byte, path []protowire.Number, absent string) string {
	if len(path) == 0 {
		return ""
	}
	var r fieldReader
	last := len(path) - 1
	for _, number := range path[:last] {
		message = r.field(message, number)
	}
	switch absent {
	case absentBoolean:
		return strconv.FormatBool(varintField(message, path[last]) != 0)
	case absentNumber:
		return strconv.FormatInt(int64(varintField(message, path[last])), 10)
	default:
		return string(r.field(message, path[last]))
	}
}

func varintField(message []byte, wanted protowire.Number) (value uint64) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if number == wanted && kind == protowire.VarintType {
			value, _ = protowire.ConsumeVarint(message[protowire.SizeTag(number):])
		}
		message = message[length:]
	}
	return value
}
