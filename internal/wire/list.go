package wire

import (
	"io"
	"runtime"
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
	// DropsManagedFields has them cut from each item as it is written, so that no copy of the list is held.
	DropsManagedFields bool
	// Blocks, which may be nil, is where the items are kept once they have been compressed.
	Blocks *Blocks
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

type listBuffer [listChunk + 2*largeBody]byte

var listBuffers = sync.Pool{New: func() any { return new(listBuffer) }}

// WriteTo writes a list or a Table, a chunk at a time.
func (l *List) WriteTo(w io.Writer) (written int64, err error) {
	before, after := l.envelope()
	buffer := listBuffers.Get().(*listBuffer)
	defer listBuffers.Put(buffer)
	out := gatherer{to: w, buffer: append(buffer[:0], before...), limit: listChunk}
	for i := 0; i < len(l.Items) && out.err == nil; i++ {
		l.addItem(&out, i)
	}
	out.buffer = append(out.buffer, after...)
	out.flush()
	return out.written, out.err
}

func (l *List) envelope() (before, after []byte) {
	if l.Type.Encoding == Protobuf {
		return protobufEnvelope(l)
	}
	return jsonEnvelope(l)
}

func (l *List) addItem(out *gatherer, index int) {
	item := l.Items[index]
	if l.DropsManagedFields {
		item = item.WithoutManagedFields()
	}
	start, body := l.startItem(out.buffer, item, index)
	out.add(start, body, "")
	runtime.KeepAlive(item) // others find a copy only while it is held
}

func (l *List) startItem(dst []byte, item *Object, index int) (start, body []byte) {
	if l.Type.Encoding == Protobuf {
		return appendFieldStart(dst, listItems, len(item.body)), item.body
	}
	if index > 0 {
		dst = append(dst, ',')
	}
	if l.Type.typedItems {
		return startTypedJSON(dst, item)
	}
	return dst, item.body
}
