package wire

import (
	"io"
	"sync"
)

// List is a list, or one page of it.
type List struct {
	Type            *Type
	ResourceVersion string
	Continue        string
	// Remaining is written as remainingItemCount, unless it is zero.
	Remaining int64
	Items     []*Object
}

// List reads a list. The result keeps no hold on the document.
func (d *Decoder) List(document []byte) (*List, error) {
	if d.Encoding == Protobuf {
		return d.protobufList(document)
	}
	return d.jsonList(document)
}

// Size is about the number of bytes that WriteTo writes.
func (l *List) Size() int {
	size := 0
	for _, item := range l.Items {
		size += len(item.body)
	}
	return size
}

// listChunk is large enough for the cost of a write not to matter.
const listChunk = 256 << 10

var listBuffers = sync.Pool{New: func() any { return new([2 * listChunk]byte) }}

// WriteTo writes a list of full objects or metadata, a chunk at a time.
func (l *List) WriteTo(w io.Writer) (written int64, err error) {
	envelope := jsonEnvelope
	if l.Type.Encoding == Protobuf {
		envelope = protobufEnvelope
	}
	before, after := envelope(l)

	buffer := listBuffers.Get().(*[2 * listChunk]byte)
	defer listBuffers.Put(buffer)
	chunk := buffer[:0]
	chunk = append(chunk, before...)
	for i, item := range l.Items {
		if chunk = l.appendItem(chunk, i, item); len(chunk) < listChunk {
			continue
		}
		n, err := w.Write(chunk)
		if written += int64(n); err != nil {
			return written, err
		}
		chunk = chunk[:0]
	}
	n, err := w.Write(append(chunk, after...))
	return written + int64(n), err
}

func (l *List) appendItem(dst []byte, index int, item *Object) []byte {
	if l.Type.Encoding == Protobuf {
		return appendField(dst, listItems, item.body)
	}
	if index > 0 {
		dst = append(dst, ',')
	}
	if l.Type.typedItems {
		return appendTypedJSON(dst, item)
	}
	return append(dst, item.body...)
}
