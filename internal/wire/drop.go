package wire

import (
	"slices"
	"strings"
	"sync/atomic"
	"weak"

	"google.golang.org/protobuf/encoding/protowire"
)

// ManagedFields is the one part of an object that a consumer can ask to be spared.
const ManagedFields = "metadata.managedFields"

// Drop says in which encodings an answer is to have no managedFields.
type Drop struct{ JSON, Protobuf bool }

// In reports whether they are dropped in an encoding.
func (d Drop) In(e Encoding) bool { return e == JSON && d.JSON || e == Protobuf && d.Protobuf }

// CutDrop takes the parameter drop out of an Accept header's clauses for JSON and protobuf, and returns what it asks.
// Its targets are joined by "+", and unknown ones are ignored. The first clause for an encoding decides.
func CutDrop(accept string) (rest string, drop Drop) {
	if !strings.Contains(accept, "drop") {
		return accept, drop
	}
	clauses, decided := strings.Split(accept, ","), map[*bool]bool{}
	for i, clause := range clauses {
		parts := strings.Split(clause, ";")
		var dropped *bool
		switch Encoding(strings.TrimSpace(parts[0])) {
		case JSON, "*/*":
			dropped = &drop.JSON
		case Protobuf:
			dropped = &drop.Protobuf
		default:
			continue
		}
		clauses[i] = strings.Join(slices.DeleteFunc(parts, func(part string) bool {
			name, targets, _ := strings.Cut(part, "=")
			isDrop := strings.TrimSpace(name) == "drop"
			if isDrop && !decided[dropped] {
				*dropped = *dropped || slices.Contains(strings.Split(strings.Trim(targets, ` "`), "+"), ManagedFields)
			}
			return isDrop
		}), ";")
		decided[dropped] = true
	}
	return strings.Join(clauses, ","), drop
}

// WithoutManagedFields returns the object, or a Table's row, without that key. An empty list in its place
// would reset the stored ones, once the object came back in an update.
// A large object is copied once for all who keep the result alive at the same time.
func (o *Object) WithoutManagedFields() *Object { return o.shareCopy(&o.lean, o.cutManagedFields) }

// shareCopy returns what edit makes of the object. If that is large, others find it in the slot while it is alive.
func (o *Object) shareCopy(slot *atomic.Pointer[weak.Pointer[Object]], edit func() *Object) *Object {
	if len(o.body) < largeBody {
		return edit()
	}
	for {
		last := slot.Load()
		if last != nil {
			if shared := last.Value(); shared != nil {
				return shared
			}
		}
		if edited := edit(); slot.CompareAndSwap(last, new(weak.Make(edited))) {
			return edited
		}
	}
}

func (o *Object) cutManagedFields() *Object {
	front, body := o.aroundManagedFields()
	if front != nil {
		body = slices.Concat(front, body)
	}
	lean := o.withBody(body)
	lean.serial = o.serial.after(cutManagedFields)
	return lean
}

// aroundManagedFields returns two parts that make up the body without them. The first is nil if there are none.
func (o *Object) aroundManagedFields() (front, rest []byte) {
	switch {
	case o.typ.Encoding == Protobuf:
		return aroundProtobufManagedFields(o.body)
	case o.typ.Shape == Table:
		return aroundJSONManagedFields(o.body, "object", "metadata")
	default:
		return aroundJSONManagedFields(o.body, "metadata")
	}
}

func aroundJSONManagedFields(body []byte, metadataPath ...string) (front, rest []byte) {
	for key, value := range members(member(body, metadataPath...)) {
		if string(key) != `"managedFields"` {
			continue
		}
		from, to := cap(body)-cap(key), cap(body)-cap(value)+len(value)
		if body[to] == ',' {
			to++
		} else if body[from-1] == ',' {
			from--
		}
		return body[:from], body[to:]
	}
	return nil, body
}

// aroundProtobufManagedFields relies on the metadata coming first, as it does in every generated encoder.
func aroundProtobufManagedFields(body []byte) (front, rest []byte) {
	number, kind, length := protowire.ConsumeField(body)
	if length < 0 || number != objectMeta || kind != protowire.BytesType {
		return nil, body
	}
	meta := new(fieldReader).field(body[:length], objectMeta)
	var kept []byte
	for unread := meta; len(unread) > 0; {
		number, _, size := protowire.ConsumeField(unread)
		if size < 0 {
			return nil, body
		}
		if number != metaManagedFields {
			kept = append(kept, unread[:size]...)
		}
		unread = unread[size:]
	}
	if len(kept) == len(meta) {
		return nil, body
	}
	return appendField(nil, objectMeta, kept), body[length:]
}
