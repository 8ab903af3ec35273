package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
)

// MaxPageBytes bounds one answer to a list. A server may ignore the limit that it is given,
// so this is the 8 GiB that etcd holds at most, as JSON.
const MaxPageBytes = 32 << 30

var (
	errNotAList     = fmt.Errorf("%w: not a list", ErrMalformed)
	errPageTooLarge = fmt.Errorf("%w: a list's page is larger than the limit of %d GiB", ErrMalformed, MaxPageBytes>>30)
)

// ListReader reads a list's items as they arrive, and keeps none of them.
type ListReader struct {
	// List is all that has come but the items. It is whole once Next has returned io.EOF: a custom resource's
	// list has its version last. The Type is completed in place, and
	// its items can be written as events once it has a Kind.
	List

	decoder Decoder
	frames  frames
	// item is not yielded, since iter.Pull would keep it alive until the next had come.
	item *Object
	next func() (struct{}, bool)
	stop func()
	err  error
}

// Items reads the body of a list. The caller must close the reader.
func (d *Decoder) Items(body io.Reader) *ListReader {
	r := &ListReader{decoder: *d, frames: frames{body: body, charge: d.Charge, minSize: minListBuffer}}
	read := r.readJSON
	if d.Encoding == Protobuf {
		read = r.readProtobuf
	}
	r.next, r.stop = iter.Pull(func(yield func(struct{}) bool) {
		r.err = read(func(o *Object) error {
			if r.frames.total > MaxPageBytes {
				return errPageTooLarge
			}
			if r.item = o; !yield(struct{}{}) {
				return io.ErrClosedPipe
			}
			return nil
		})
	})
	return r
}

// Next returns the next item. The error is io.EOF only once the whole list has come, and is well formed.
func (r *ListReader) Next() (*Object, error) {
	if _, ok := r.next(); ok {
		o := r.item
		r.item = nil
		return o, nil
	}
	if r.err != nil {
		return nil, unexpected(r.err)
	}
	return nil, io.EOF
}

// Close frees the reader's buffer.
func (r *ListReader) Close() {
	r.stop()
	r.frames.close()
}

// List reads a whole list. The result keeps no hold on the document.
func (d *Decoder) List(document []byte) (*List, error) { return d.ReadList(bytes.NewReader(document)) }

// ReadList is List for a document that is not in one piece.
func (d *Decoder) ReadList(document io.Reader) (*List, error) {
	r := d.Items(document)
	defer r.Close()
	var items []*Object
	for {
		o, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			list := r.List
			list.Items = items
			return &list, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, fmt.Errorf("%w: a list is cut short", ErrMalformed)
		case err != nil:
			return nil, err
		}
		items = append(items, o)
	}
}
