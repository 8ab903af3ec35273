package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// maxEventBytes is far above the 1.5 MiB that etcd stores by default, even as escaped JSON.
const maxEventBytes = 64 << 20

// Event is one event of a watch. An ERROR has a Status, and any other an Object.
type Event struct {
	Type   watch.EventType
	Object *Object
	Status *metav1.Status
}

// EventReader reads whole events from a watch.
type EventReader struct {
	decoder Decoder
	frames  *bufio.Scanner
}

// Events reads the body of a watch.
func (d *Decoder) Events(body io.Reader) *EventReader {
	split := new(jsonSplitter).split
	if d.Encoding == Protobuf {
		split = splitProtobuf
	}
	frames := bufio.NewScanner(body)
	frames.Buffer(nil, maxEventBytes)
	frames.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, frame, err := split(data, atEOF)
		if atEOF && err == nil && advance == 0 && len(data) > 0 {
			err = io.ErrUnexpectedEOF
		}
		return advance, frame, err
	})
	return &EventReader{decoder: *d, frames: frames}
}

// Next returns the next event. The error is io.EOF only if the watch ended cleanly, between events.
func (r *EventReader) Next() (Event, error) {
	if !r.frames.Scan() {
		switch err := r.frames.Err(); {
		case err == nil:
			return Event{}, io.EOF
		case errors.Is(err, bufio.ErrTooLong):
			return Event{}, fmt.Errorf("%w: a watch event is larger than %d bytes", ErrMalformed, maxEventBytes)
		default:
			return Event{}, err
		}
	}
	decode := r.decoder.jsonEvent
	if r.decoder.Encoding == Protobuf {
		decode = r.decoder.protobufEvent
	}
	event, err := decode(r.frames.Bytes())
	if err != nil {
		return Event{}, err
	}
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
