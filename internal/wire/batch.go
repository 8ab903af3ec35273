package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"runtime"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// batchBytes is where a batch counts as full: large enough for the cost of a write
	// not to matter, and small enough for thousands of consumers to have one under way.
	batchBytes = 64 << 10
	// frameBytes is about what framing adds to an object.
	frameBytes = 64
)

// batchBuffer is the memory of a batch that has events.
type batchBuffer struct {
	events []Event
	size   int
	frames []byte
}

var batchBuffers = sync.Pool{New: func() any { return new(batchBuffer) }}

// Batch gathers the events that one consumer is sent in one write. The events share their objects
// with the cache, and are framed only as they are written. One Batch serves for the
// whole of a watch, and holds no memory between a Reset and the next event.
type Batch struct {
	// Arrived is when the newest of the events reached the proxy.
	Arrived time.Time
	// Shared is set if the events came on the proxy's credential, and not on the consumer's own.
	Shared bool
	// Initial is set if the events are a run of the objects that existed when the watch began.
	Initial bool
	// Blocks, which may be nil, is where other consumers find the events once they have been compressed.
	Blocks *Blocks

	buffer *batchBuffer
	// unbuffered is set from DropBuffer until Reset.
	unbuffered bool
	// framedColumns is set after the first event, which alone has a Table's columns.
	framedColumns bool
}

// Add appends an event that reached the proxy at the given time.
func (b *Batch) Add(eventType watch.EventType, o *Object, arrived time.Time) {
	if b.buffer == nil {
		b.buffer = batchBuffers.Get().(*batchBuffer)
	}
	b.buffer.events = append(b.buffer.events, Event{Type: eventType, Object: o})
	b.buffer.size += len(o.body) + frameBytes
	if arrived.After(b.Arrived) {
		b.Arrived = arrived
	}
}

// AddError appends an ERROR event.
func (b *Batch) AddError(encoding Encoding, status metav1.Status) {
	status.TypeMeta = metav1.TypeMeta{}
	o := &Object{typ: newType(encoding, "v1", "Status")}
	// Neither encoder can fail on a Status.
	if encoding == Protobuf {
		o.body, _ = status.Marshal()
	} else {
		o.body, _ = json.Marshal(status)
	}
	b.Add(watch.Error, o, time.Time{})
}

// Events returns the events, which are valid until Reset. They may be changed until they are framed.
func (b *Batch) Events() []Event {
	if b.buffer == nil {
		return nil
	}
	return b.buffer.events
}

// Len is the number of events.
func (b *Batch) Len() int { return len(b.Events()) }

// Size is about the number of bytes that WriteTo writes, for a batch that has events.
func (b *Batch) Size() int { return b.buffer.size }

// DropBuffer has a batch with events written straight from its objects, with a write for each and no compression.
// It then holds no memory of its own while a consumer doesn't read.
func (b *Batch) DropBuffer() { b.unbuffered, b.buffer.frames = true, nil }

// Full reports whether the batch should be sent before more is added.
func (b *Batch) Full() bool { return b.buffer != nil && b.buffer.size >= batchBytes }

func (b *Batch) startEvent(dst []byte, event Event) (start, body []byte, tail string) {
	if event.Object.typ.Encoding == Protobuf {
		return startProtobufEvent(dst, event)
	}
	withColumns := !b.framedColumns
	b.framedColumns = true
	return startJSONEvent(dst, event, withColumns)
}

func (b *Batch) frame(out *gatherer, events []Event) {
	for _, event := range events {
		out.add(b.startEvent(out.buffer, event))
	}
}

// WriteTo writes the events of a batch that has some, as the body of an HTTP watch has them.
func (b *Batch) WriteTo(w io.Writer) (int64, error) {
	out := gatherer{to: w, buffer: b.buffer.frames[:0], limit: batchBytes, unbuffered: b.unbuffered}
	b.frame(&out, b.buffer.events)
	out.flush()
	b.buffer.frames = out.buffer
	return out.written, out.err
}

// Bytes returns a copy of what WriteTo would write.
func (b *Batch) Bytes() []byte {
	var all bytes.Buffer
	_, _ = b.WriteTo(&all) // a buffer takes everything
	return all.Bytes()
}

// Messages yields the events of a batch that has some, as a WebSocket watch has them. Each is valid until the next.
func (b *Batch) Messages() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, event := range b.buffer.events {
			start, body, tail := b.startEvent(b.buffer.frames[:0], event)
			var shared *wholeEvent
			var whole []byte
			if len(body) < largeBody {
				whole = append(append(start, body...), tail...)
				b.buffer.frames = whole
			} else {
				shared = event.Object.shareMessage(start, body, tail)
				whole = shared.bytes
			}
			if event.Object.typ.Encoding == Protobuf {
				whole = whole[frameLengthLength:]
			}
			if !yield(whole) {
				return
			}
			runtime.KeepAlive(shared)
		}
	}
}

// Reset empties the batch.
func (b *Batch) Reset() {
	if buffer := b.buffer; buffer != nil && cap(buffer.frames) <= 4*batchBytes {
		clear(buffer.events)
		*buffer = batchBuffer{events: buffer.events[:0], frames: buffer.frames[:0]}
		batchBuffers.Put(buffer)
	}
	*b = Batch{framedColumns: b.framedColumns}
}
