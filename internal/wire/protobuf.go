package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Field numbers, from apimachinery's generated.proto files. They are the same for every kind.
const (
	unknownTypeMeta, unknownRaw                    = 1, 2
	typeAPIVersion, typeKind                       = 1, 2
	objectMeta                                     = 1
	metaName, metaNamespace, metaUID, metaVersion  = 1, 3, 5, 6
	metaLabels, metaAnnotations                    = 11, 12
	metaManagedFields                              = 17
	entryKey, entryValue                           = 1, 2
	listMeta, listItems                            = 1, 2
	listSelfLink, listVersion, listContinue        = 1, 2, 3
	listRemaining                                  = 4
	watchType, watchObject, rawExtensionContent    = 1, 2, 1
	protobufMagic, protobufTail, frameLengthLength = "k8s\x00", "\x1a\x00\x22\x00", 4
)

// fieldReader walks messages, and keeps the first error.
type fieldReader struct{ err error }

// each calls visit for every length-delimited field of a message.
func (r *fieldReader) each(message []byte, visit func(number protowire.Number, value []byte)) {
	for len(message) > 0 && r.err == nil {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			r.err = fmt.Errorf("%w: %w", ErrMalformed, protowire.ParseError(length))
			return
		}
		if kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			visit(number, value)
		}
		message = message[length:]
	}
}

// field returns the last value of a field, or nil.
func (r *fieldReader) field(message []byte, wanted protowire.Number) (found []byte) {
	r.each(message, func(number protowire.Number, value []byte) {
		if number == wanted {
			found = value
		}
	})
	return found
}

// unwrap opens the envelope around every top-level message.
func (r *fieldReader) unwrap(envelope []byte) (apiVersion, kind string, raw []byte) {
	envelope, ok := bytes.CutPrefix(envelope, []byte(protobufMagic))
	if !ok && r.err == nil {
		r.err = fmt.Errorf("%w: not Kubernetes protobuf", ErrMalformed)
	}
	typeMeta := r.field(envelope, unknownTypeMeta)
	return string(r.field(typeMeta, typeAPIVersion)), string(r.field(typeMeta, typeKind)), r.field(envelope, unknownRaw)
}

func (r *fieldReader) metadata(item []byte) metadata {
	var m metadata
	r.each(r.field(item, objectMeta), func(number protowire.Number, value []byte) {
		switch number {
		case metaName:
			m.name = string(value)
		case metaNamespace:
			m.namespace = string(value)
		case metaUID:
			m.uid = string(value)
		case metaVersion:
			m.resourceVersion = string(value)
		case metaLabels:
			m.labels = append(m.labels, Label{string(r.field(value, entryKey)), string(r.field(value, entryValue))})
		case metaAnnotations:
			if string(r.field(value, entryKey)) == logicalClusterAnnotation {
				m.logicalCluster = string(r.field(value, entryValue))
			}
		}
	})
	return m
}

func (d *Decoder) protobufEvent(frame []byte) (Event, error) {
	var r fieldReader
	event := Event{Type: watch.EventType(r.field(frame, watchType))}
	apiVersion, kind, raw := r.unwrap(r.field(r.field(frame, watchObject), rawExtensionContent))
	if event.Type != watch.Error {
		event.Object = d.object(d.typeFor(apiVersion, kind), r.metadata(raw), bytes.Clone(raw))
		return event, r.err
	}
	event.Status = &metav1.Status{}
	if event.Status.Unmarshal(raw) != nil {
		return event, fmt.Errorf("%w: an ERROR event holds no Status", ErrMalformed)
	}
	return event, r.err
}

// appendFieldStart begins a field whose content is to follow.
func appendFieldStart(dst []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(length))
}

func appendField[T ~string | []byte](dst []byte, number protowire.Number, value T) []byte {
	return append(appendFieldStart(dst, number, len(value)), value...)
}

// fieldSize holds for the field numbers below 16, whose tag is one byte.
func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func protobufHead(apiVersion, kind string) []byte {
	typeMeta := appendField(appendField(nil, typeAPIVersion, apiVersion), typeKind, kind)
	return appendField([]byte(protobufMagic), unknownTypeMeta, typeMeta)
}

// replaceField copies a well-formed message, with one field's content passed through replace.
func replaceField(message []byte, wanted protowire.Number, replace func(old []byte) []byte) []byte {
	replaced := make([]byte, 0, len(message))
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return append(replaced, message...)
		}
		if number == wanted && kind == protowire.BytesType {
			replaced = appendField(replaced, number, replace(new(fieldReader).field(message[:length], number)))
		} else {
			replaced = append(replaced, message[:length]...)
		}
		message = message[length:]
	}
	return replaced
}

func restampProtobuf(body []byte, resourceVersion string) []byte {
	return replaceField(body, objectMeta, func(meta []byte) []byte {
		return replaceField(meta, metaVersion, func([]byte) []byte { return []byte(resourceVersion) })
	})
}

func protobufBookmark(resourceVersion string, endsInitialEvents bool) []byte {
	meta := appendField(nil, metaVersion, resourceVersion)
	if endsInitialEvents {
		entry := appendField(appendField(nil, entryKey, metav1.InitialEventsAnnotationKey), entryValue, "true")
		meta = appendField(meta, metaAnnotations, entry)
	}
	return appendField(nil, objectMeta, meta)
}

func startProtobufEvent(dst []byte, event Event) (start, body []byte, tail string) {
	o := event.Object
	envelope := len(o.typ.head) + fieldSize(len(o.body)) + len(protobufTail)
	dst = binary.BigEndian.AppendUint32(dst, uint32(fieldSize(len(event.Type))+fieldSize(fieldSize(envelope))))
	dst = appendField(dst, watchType, event.Type)
	dst = appendFieldStart(dst, watchObject, fieldSize(envelope))
	dst = appendFieldStart(dst, rawExtensionContent, envelope)
	return appendFieldStart(append(dst, o.typ.head...), unknownRaw, len(o.body)), o.body, protobufTail
}

// protobufEnvelope returns what stands before and after the items of a list.
func protobufEnvelope(l *List) (before, after []byte) {
	meta := appendField(nil, listSelfLink, "")
	meta = appendField(appendField(meta, listVersion, l.ResourceVersion), listContinue, l.Continue)
	if l.Remaining > 0 {
		meta = protowire.AppendVarint(protowire.AppendTag(meta, listRemaining, protowire.VarintType), uint64(l.Remaining))
	}
	size := fieldSize(len(meta))
	for _, item := range l.Items {
		var front []byte
		rest := item.body
		if l.DropsManagedFields {
			front, rest = item.aroundManagedFields()
		}
		size += fieldSize(len(front) + len(rest))
	}
	before = appendFieldStart(l.Type.headFor(l.Type.listKind), unknownRaw, size)
	return appendField(before, listMeta, meta), []byte(protobufTail)
}
