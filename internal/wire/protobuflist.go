package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

func (r *ListReader) readProtobuf(emit func(*Object) error) error {
	if magic, err := r.frames.take(uint64(len(protobufMagic))); err != nil {
		return err
	} else if string(magic) != protobufMagic {
		return errNotAList
	}
	hasItems := false
	for {
		number, length, err := r.fieldStart()
		switch {
		case errors.Is(err, io.EOF) && hasItems:
			return nil
		case err != nil:
			return err
		case number == unknownRaw && r.Type != nil:
			hasItems, err = true, r.readRaw(length, emit)
		case number == unknownRaw:
			return errNotAList
		default:
			err = r.readEnvelopeField(number, length)
		}
		if err != nil {
			return err
		}
	}
}

func (r *ListReader) readEnvelopeField(number protowire.Number, length uint64) error {
	value, err := r.frames.take(length)
	if err != nil || number != unknownTypeMeta {
		return err
	}
	var fields fieldReader
	listKind := string(fields.field(value, typeKind))
	kind, isList := strings.CutSuffix(listKind, "List")
	if !isList {
		return errNotAList
	}
	r.Type = newType(Protobuf, string(fields.field(value, typeAPIVersion)), kind)
	r.Type.listKind = listKind
	return fields.err
}

// readRaw reads the list inside the envelope.
func (r *ListReader) readRaw(size uint64, emit func(*Object) error) error {
	if size > MaxPageBytes {
		return errPageTooLarge
	}
	var fields fieldReader
	end := r.frames.offset() + int64(size)
	for r.frames.offset() < end {
		number, length, err := r.fieldStart()
		if err != nil {
			return err
		}
		value, err := r.frames.take(length)
		if err != nil {
			return err
		}
		var item *Object
		switch number {
		case listMeta:
			r.ResourceVersion = string(fields.field(value, listVersion))
			r.Continue = string(fields.field(value, listContinue))
		case listItems:
			item = r.decoder.object(r.Type, fields.metadata(value), bytes.Clone(value))
		}
		switch {
		case fields.err != nil:
			return fields.err
		case r.frames.offset() > end:
			return errNotAList
		case item != nil:
			if err := emit(item); err != nil {
				return err
			}
		}
	}
	return nil
}

// fieldStart reads a tag, and returns the length of what follows it. The error is io.EOF only before a tag.
func (r *ListReader) fieldStart() (number protowire.Number, length uint64, err error) {
	tag, err := r.varint()
	if err != nil {
		return 0, 0, err
	}
	switch number, kind := protowire.DecodeTag(tag); kind {
	case protowire.BytesType:
		length, err = r.varint()
		return number, length, unexpected(err)
	case protowire.VarintType: // none that we need
		_, err = r.varint()
		return 0, 0, unexpected(err)
	default:
		return 0, 0, errNotAList
	}
}

func (r *ListReader) varint() (uint64, error) {
	value, err := binary.ReadUvarint(&r.frames)
	if err != nil && (r.frames.err == nil || len(r.frames.unread) > 0) {
		return 0, errNotAList
	}
	return value, err
}
