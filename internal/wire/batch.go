package wire

import (
	"encoding/json"
	"iter"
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
	// frames holds the events that have been framed so far, and ends where each of them ends.
	frames []byte
	ends   []int
}

var batchBuffers = sync.Pool{New: func() any { return new(batchBuffer) }}

// Batch gathers the events that one consumer is sent in one write. The events share their objects
// with the cache, and are framed only when Bytes or Messages is called. One Batch serves for the
// whole of a watch, and holds no memory between a Reset and the next event.
type Batch struct {
	// Arrived is when the newest of the events reached the proxy.
	Arrived time.Time
	// Shared is set if the events came on the proxy's credential, and not on the consumer's own.
	Shared bool

	buffer *batchBuffer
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

// Full reports whether the batch should be sent before more is added.
func (b *Batch) Full() bool { return b.buffer != nil && b.buffer.size >= batchBytes }

// Bytes returns the events of a batch that has some, as the body of an HTTP watch has them.
func (b *Batch) Bytes() []byte {
	buffer := b.buffer
	for _, event := range buffer.events[len(buffer.ends):] {
		if event.Object.typ.Encoding == Protobuf {
			buffer.frames = appendProtobufEvent(buffer.frames, event.Type, event.Object)
		} else {
			buffer.frames = appendJSONEvent(buffer.frames, event.Type, event.Object, !b.framedColumns)
		}
		buffer.ends = append(buffer.ends, len(buffer.frames))
		b.framedColumns = true
	}
	return buffer.frames
}

// Messages yields the events of a batch that has some, as a WebSocket watch has them.
func (b *Batch) Messages() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		frames, start := b.Bytes(), 0
		for i, end := range b.buffer.ends {
			if b.buffer.events[i].Object.typ.Encoding == Protobuf {
				start += frameLengthLength
			}
			if !yield(frames[start:end]) {
				return
			}
			start = end
		}
	}
}

// Reset empties the batch.
func (b *Batch) Reset() {
	if buffer := b.buffer; buffer != nil && cap(buffer.frames) <= 4*batchBytes {
		clear(buffer.events)
		*buffer = batchBuffer{events: buffer.events[:0], frames: buffer.frames[:0], ends: buffer.ends[:0]}
		batchBuffers.Put(buffer)
	}
	b.buffer, b.Arrived, b.Shared = nil, time.Time{}, false
}
