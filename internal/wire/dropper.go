package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// Dropper copies an answer of the cluster's without its objects' managedFields. All else stays, known or not,
// though JSON loses its white space. It holds one object at a time, except of a list in protobuf.
type Dropper struct {
	Encoding Encoding
	// Charge, which may be nil, is as a Decoder's.
	Charge func(delta int64)
	// Reserve is asked for the memory of a protobuf list, whose length must be written before its items.
	// A list for which there is none keeps its managedFields.
	Reserve func(bytes int64) bool
}

// dropping is one copy that is under way.
type dropping struct {
	ListReader
	out gatherer
}

func (d Dropper) begin(to io.Writer, body io.Reader) *dropping {
	c := &dropping{out: gatherer{to: to}}
	c.frames = frames{body: body, charge: d.Charge}
	return c
}

// CopyObject copies the answer to a GET of one object, which may be a Table.
func (d Dropper) CopyObject(to io.Writer, body io.Reader) error {
	document, err := io.ReadAll(io.LimitReader(body, MaxObjectBytes+1))
	switch {
	case err != nil:
		return err
	case len(document) > MaxObjectBytes:
		return errTooLarge
	case d.Encoding == Protobuf:
		document = leanEnvelope(document)
	default:
		if document, err = compactJSON(document); err != nil {
			return err
		}
		document = append(leanJSONDocument(document), '\n')
	}
	_, err = to.Write(document)
	return err
}

// CopyEvents copies a watch, with one write for each event. It leaves out a last event that is not whole.
func (d Dropper) CopyEvents(to io.Writer, body io.Reader) error {
	c := d.begin(to, body)
	defer c.frames.close()
	next := c.nextJSONEvent
	if d.Encoding == Protobuf {
		next = c.nextProtobufEvent
	}
	for c.out.err == nil {
		event, err := next()
		if err != nil && errors.Is(c.frames.err, io.EOF) && !errors.Is(err, ErrMalformed) {
			return nil
		}
		if err != nil {
			return err
		}
		c.frames.shrink() // the event is a copy
		c.out.write(event)
	}
	return c.out.err
}

func (c *dropping) nextJSONEvent() ([]byte, error) {
	event, err := c.checkedJSON()
	if err != nil {
		return nil, err
	}
	if object := member(event, "object"); object != nil {
		return append(replaceMember(event, leanJSONDocument(object), "object"), '\n'), nil
	}
	return slices.Concat(event, []byte("\n")), nil
}

func (c *dropping) nextProtobufEvent() ([]byte, error) {
	length, err := c.frames.take(frameLengthLength)
	if err != nil {
		return nil, err
	}
	event, err := c.frames.take(uint64(binary.BigEndian.Uint32(length)))
	if err != nil {
		return nil, err
	}
	event = replaceField(event, watchObject, func(object []byte) []byte {
		return replaceField(object, rawExtensionContent, leanEnvelope)
	})
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...), nil
}

// CopyList copies a list or a Table, in small writes.
func (d Dropper) CopyList(to io.Writer, body io.Reader) error {
	c := d.begin(to, body)
	defer c.frames.close()
	c.frames.minSize = minListBuffer
	if d.Encoding == Protobuf {
		return unexpected(c.copyProtobufList(d.Reserve))
	}
	c.out.write([]byte("{"))
	if err := c.eachJSON('{', '}', c.copyListMember); err != nil {
		return unexpected(err)
	}
	// Reading to the end checks a gzipped body, and tells a transport that the list was whole.
	if _, err := c.frames.peekJSON(); err == nil {
		return errNotAList
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	c.out.write([]byte("}\n"))
	return c.out.err
}

func (c *dropping) separate(first bool) {
	if !first {
		c.out.write([]byte(","))
	}
}

func (c *dropping) copyListMember(first bool) error {
	key, err := c.memberKey()
	if err != nil {
		return err
	}
	c.separate(first)
	c.out.write(append(key, ':'))
	switch next, _ := c.frames.peekJSON(); {
	case next == '[' && text(key) == "items":
		return c.copyItems("metadata")
	case next == '[' && text(key) == "rows":
		return c.copyItems("object", "metadata")
	}
	value, err := c.checkedJSON()
	c.out.write(value)
	return err
}

func (c *dropping) copyItems(metadataPath ...string) error {
	c.out.write([]byte("["))
	err := c.eachJSON('[', ']', func(first bool) error {
		item, err := c.checkedJSON()
		if err != nil {
			return err
		}
		front, rest := aroundJSONManagedFields(item, metadataPath...)
		c.separate(first)
		c.out.write(front)
		c.out.write(rest)
		return c.out.err
	})
	if err == nil {
		c.out.write([]byte("]"))
	}
	return err
}

func (c *dropping) copyProtobufList(reserve func(int64) bool) error {
	magic, err := c.frames.take(uint64(len(protobufMagic)))
	if err != nil {
		return err
	}
	c.out.write(magic)
	for c.out.err == nil {
		number, length, err := c.fieldStart()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case number == 0 || length > MaxPageBytes:
			return errNotAList
		case number == unknownRaw && reserve(int64(length)):
			err = c.copyProtobufItems(int64(length))
		default:
			c.out.write(appendFieldStart(nil, number, int(length)))
			err = c.copyBytes(length)
		}
		if err != nil {
			return err
		}
	}
	return c.out.err
}

func (c *dropping) copyBytes(length uint64) error {
	for length > 0 && c.out.err == nil {
		piece, err := c.frames.take(min(length, firstBuffer))
		if err != nil {
			return err
		}
		c.out.write(piece)
		length -= uint64(len(piece))
	}
	return c.out.err
}

func (c *dropping) copyProtobufItems(size int64) error {
	var fields [][]byte
	total, end := 0, c.frames.offset()+size
	for c.frames.offset() < end {
		number, length, err := c.fieldStart()
		if err != nil {
			return err
		}
		value, err := c.frames.take(length)
		if err != nil {
			return err
		}
		if number == 0 || c.frames.offset() > end {
			return errNotAList
		}
		if number == listItems {
			value = slices.Concat(aroundProtobufManagedFields(value))
		}
		field := appendField(nil, number, value)
		fields, total = append(fields, field), total+len(field)
	}
	c.out.write(appendFieldStart(nil, unknownRaw, total))
	for _, field := range fields {
		c.out.write(field)
	}
	return nil
}

// leanEnvelope returns a top-level protobuf object without managedFields.
func leanEnvelope(document []byte) []byte {
	envelope, ok := bytes.CutPrefix(document, []byte(protobufMagic))
	if !ok {
		return document
	}
	return append([]byte(protobufMagic), replaceField(envelope, unknownRaw, func(object []byte) []byte {
		return slices.Concat(aroundProtobufManagedFields(object))
	})...)
}

// leanJSONDocument returns an object, or a Table, without managedFields.
func leanJSONDocument(document []byte) []byte {
	if shapeOf(text(member(document, "apiVersion")), text(member(document, "kind"))) != Table {
		return slices.Concat(aroundJSONManagedFields(document, "metadata"))
	}
	var rows [][]byte
	for row := range elements(member(document, "rows")) {
		rows = append(rows, slices.Concat(aroundJSONManagedFields(row, "object", "metadata")))
	}
	if rows == nil {
		return document
	}
	return replaceMember(document, jsonArray(rows), "rows")
}
