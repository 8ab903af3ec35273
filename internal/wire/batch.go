package wire

import (
	"encoding/json"
	"iter"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// batchBytes is where a batch counts as full: large enough for the cost of a write
// not to matter, and small enough for thousands of consumers to have one under way.
const batchBytes = 64 << 10

type frames struct {
	bytes []byte
	ends  []int
}

var framePool = sync.Pool{New: func() any { return new(frames) }}

// Batch gathers the events that one consumer is sent in one write. It serves for the
// whole of a watch, and holds no memory between a Reset and the next event.
type Batch struct {
	// Arrived is when the newest of the events reached the proxy.
	Arrived time.Time

	frames      *frames
	encoding    Encoding
	sentColumns bool
}

// Add appends an event that reached the proxy at the given time.
func (b *Batch) Add(eventType watch.EventType, o *Object, arrived time.Time) {
	if b.frames == nil {
		b.frames = framePool.Get().(*frames)
	}
	f := b.frames
	if b.encoding = o.typ.Encoding; b.encoding == Protobuf {
		f.bytes = appendProtobufEvent(f.bytes, eventType, o)
	} else {
		f.bytes = appendJSONEvent(f.bytes, eventType, o, !b.sentColumns)
	}
	f.ends = append(f.ends, len(f.bytes))
	b.sentColumns = true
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

// Len is the number of events.
func (b *Batch) Len() int {
	if b.frames == nil {
		return 0
	}
	return len(b.frames.ends)
}

// Full reports whether the batch should be sent before more is added.
func (b *Batch) Full() bool { return b.frames != nil && len(b.frames.bytes) >= batchBytes }

// Bytes returns the events of a batch that has some, as the body of an HTTP watch has them.
func (b *Batch) Bytes() []byte { return b.frames.bytes }

// Messages yields the events of a batch that has some, as a WebSocket watch has them.
func (b *Batch) Messages() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start := 0
		for _, end := range b.frames.ends {
			if b.encoding == Protobuf {
				start += frameLengthLength
			}
			if !yield(b.frames.bytes[start:end]) {
				return
			}
			start = end
		}
	}
}

// Reset empties the batch.
func (b *Batch) Reset() {
	if f := b.frames; f != nil && cap(f.bytes) <= 4*batchBytes {
		f.bytes, f.ends = f.bytes[:0], f.ends[:0]
		framePool.Put(f)
	}
	b.frames, b.Arrived = nil, time.Time{}
}
