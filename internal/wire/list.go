package wire

import (
	"cmp"
	"errors"
	"io"
	"iter"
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
	// More is set for a list in JSON that is too long to be held. It returns the next items, the last with io.EOF.
	More func() ([]*Object, error)
	// DropsManagedFields has them cut from each item as it is written, so that no copy of the list is held.
	DropsManagedFields bool
	// Edit, which may be nil, gives what stands for one of the Items, in the same way. Such a list has no Blocks.
	Edit func(index int) *Object
	// Unbuffered has WriteTo hold no copy of the items, at the cost of a write for each.
	Unbuffered bool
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
	out := gatherer{to: w, limit: listChunk, unbuffered: l.Unbuffered}
	if !l.Unbuffered {
		buffer := listBuffers.Get().(*listBuffer)
		defer listBuffers.Put(buffer)
		out.buffer = buffer[:0]
	}
	out.buffer = append(out.buffer, before...)
	index := 0
	for item, err := range l.All() {
		if err = cmp.Or(err, out.err); err != nil {
			return out.written, err
		}
		l.addObject(&out, item, index)
		index++
	}
	if l.More != nil {
		_, after = l.envelope() // a list of custom resources tells its version last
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

// All yields the Items, and then what More gives. It can be used once.
func (l *List) All() iter.Seq2[*Object, error] {
	return func(yield func(*Object, error) bool) {
		for i := range l.Items {
			if !yield(l.item(i), nil) {
				return
			}
		}
		for l.More != nil {
			items, err := l.More()
			if err != nil && !errors.Is(err, io.EOF) {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if err != nil {
				return
			}
		}
	}
}

func (l *List) item(index int) *Object {
	if l.Edit != nil {
		return l.Edit(index)
	}
	return l.Items[index]
}

func (l *List) addItem(out *gatherer, index int) { l.addObject(out, l.item(index), index) }

func (l *List) addObject(out *gatherer, item *Object, index int) {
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
