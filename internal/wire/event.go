package wire

import (
	"encoding/binary"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Event is one event of a watch. An ERROR has a Status, and any other an Object.
type Event struct {
	Type   watch.EventType
	Object *Object
	Status *metav1.Status
}

// EventReader reads whole events from a watch.
type EventReader struct {
	decoder Decoder
	frames  frames
}

// Events reads the body of a watch. The caller must close the reader.
func (d *Decoder) Events(body io.Reader) *EventReader {
	return &EventReader{decoder: *d, frames: frames{body: body, charge: d.Charge}}
}

// Close frees the reader's buffer.
func (r *EventReader) Close() { r.frames.close() }

func (r *EventReader) nextJSON() (Event, error) {
	if first, err := r.frames.peekJSON(); err == nil && first != '{' {
		return Event{}, fmt.Errorf("%w: a watch event is not a JSON object", ErrMalformed)
	}
	frame, err := r.frames.takeJSON()
	if err != nil {
		return Event{}, err
	}
	return r.decoder.jsonEvent(frame)
}

func (r *EventReader) nextProtobuf() (Event, error) {
	length, err := r.frames.take(frameLengthLength)
	if err != nil {
		return Event{}, err
	}
	frame, err := r.frames.take(uint64(binary.BigEndian.Uint32(length)))
	if err != nil {
		return Event{}, unexpected(err)
	}
	return r.decoder.protobufEvent(frame)
}

// Next returns the next event. The error is io.EOF only if the watch ended cleanly, between events.
func (r *EventReader) Next() (Event, error) {
	next := r.nextJSON
	if r.decoder.Encoding == Protobuf {
		next = r.nextProtobuf
	}
	event, err := next()
	if err != nil {
		return Event{}, err
	}
	r.frames.shrink()
	switch event.Type {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error:
		return event, nil
	default:
		return Event{}, fmt.Errorf("%w: a watch event of no known type", ErrMalformed)
	}
}

// Type returns the object's type.
func (o *Object) Type() *Type { return o.typ }

// Bookmark makes the object of a BOOKMARK event.
func (t *Type) Bookmark(resourceVersion string, endsInitialEvents bool) *Object {
	o := &Object{ResourceVersion: resourceVersion, Version: ParseVersion(resourceVersion), typ: t}
	switch {
	case t.Encoding == Protobuf:
		o.body = protobufBookmark(resourceVersion, endsInitialEvents)
	case t.Shape == Table:
		o.body = blankRow(t, jsonBookmark(resourceVersion, endsInitialEvents))
	default:
		o.body = jsonBookmark(resourceVersion, endsInitialEvents)
	}
	return o
}
