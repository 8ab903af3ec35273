package wire

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"
)

const (
	// MaxObjectBytes is far above the 1.5 MiB that etcd stores by default, even as escaped JSON.
	MaxObjectBytes = 64 << 20
	// A reader's buffer begins at firstBuffer. Past ordinaryBuffer it is charged, and kept only while it is needed.
	firstBuffer, ordinaryBuffer = 4 << 10, 64 << 10
	// readAhead bounds a read of events. A body may make its reader wait for memory once half of ordinaryBuffer has
	// come of a piece. That, with what came behind the piece before and with the last read, must fit in the whole.
	readAhead = ordinaryBuffer / 4
	// minListBuffer is the least that a list is read into, since larger reads are quicker.
	minListBuffer = ordinaryBuffer / 2
	// maxPooledBits is for 4 MiB, which holds the largest object in etcd.
	maxPooledBits = 22
)

var errTooLarge = fmt.Errorf("%w: an object is larger than the limit of %d MiB", ErrMalformed, MaxObjectBytes>>20)

// frames cuts a body into pieces, and holds no more of it than the piece that is being read.
// A piece is the caller's to change, and is valid until the next call. Its memory may then be another reader's.
type frames struct {
	body io.Reader
	// charge, which may be nil, is told before the buffer grows past the ordinary, and when it shrinks again.
	charge  func(delta int64)
	charged int64
	// minSize is zero, or a power of two that the buffer is never below.
	minSize int
	// unread is the part of buffer that has come and not been taken.
	buffer, unread []byte
	// total counts the bytes that have come.
	total int64
	err   error
}

// more reads at least one more byte, or returns the body's error. It is told how many are missing, if that is known.
func (f *frames) more(missing int) error {
	for f.err == nil {
		f.makeRoom()
		limit := max(readAhead, f.minSize)
		if len(f.buffer) > ordinaryBuffer {
			limit = max(limit, missing)
		}
		room := f.unread[len(f.unread):cap(f.unread)]
		var n int
		n, f.err = f.body.Read(room[:min(len(room), limit)])
		f.unread, f.total = f.unread[:len(f.unread)+n], f.total+int64(n)
		if n > 0 {
			return nil
		}
	}
	return f.err
}

func (f *frames) makeRoom() {
	f.shrink()
	switch held := len(f.unread); {
	case held == len(f.buffer):
		f.resize(f.sizeFor(held))
	case held == 0 || held == cap(f.unread):
		f.unread = f.buffer[:copy(f.buffer, f.unread)]
	}
}

// shrink lets go of a buffer that a large piece has grown, even if the next has begun to come. A read may wait for
// its turn at memory, and a crowd that waited with such buffers would hold a multiple of what there is to wait for.
func (f *frames) shrink() {
	if len(f.buffer) > ordinaryBuffer && len(f.unread) < len(f.buffer)/2 {
		f.resize(f.sizeFor(len(f.unread)))
	}
}

// sizeFor returns the size of the smallest buffer that has room for more than so many bytes.
func (f *frames) sizeFor(held int) int {
	return min(max(1<<bits.Len(uint(held)), firstBuffer, f.minSize), MaxObjectBytes+firstBuffer)
}

func (f *frames) resize(size int) {
	if charged := int64(max(0, size-ordinaryBuffer)); charged != f.charged && f.charge != nil {
		f.charge(charged - f.charged)
		f.charged = charged
	}
	old := f.buffer
	f.buffer = getBuffer(size)
	f.unread = f.buffer[:copy(f.buffer, f.unread)]
	putBuffer(old)
}

// freeBuffers has a pool for each power of two, so that growing again makes no garbage.
var freeBuffers [maxPooledBits + 1]sync.Pool

// poolFor returns nil for a size that is not kept.
func poolFor(size int) *sync.Pool {
	if size < firstBuffer || size > 1<<maxPooledBits {
		return nil
	}
	return &freeBuffers[bits.Len(uint(size))-1]
}

func getBuffer(size int) []byte {
	if pool := poolFor(size); pool != nil {
		if free, ok := pool.Get().(*[]byte); ok {
			return *free
		}
	}
	return make([]byte, size)
}

func putBuffer(buffer []byte) {
	if pool := poolFor(len(buffer)); pool != nil {
		pool.Put(&buffer)
	}
}

func (f *frames) close() {
	f.resize(0)
	f.err = io.ErrClosedPipe
}

// take returns so many bytes. The error is io.EOF only if there are none at all.
func (f *frames) take(length uint64) ([]byte, error) {
	if length > MaxObjectBytes {
		return nil, errTooLarge
	}
	for uint64(len(f.unread)) < length {
		if err := f.more(int(length) - len(f.unread)); err != nil && len(f.unread) > 0 {
			return nil, unexpected(err)
		} else if err != nil {
			return nil, err
		}
	}
	piece := f.unread[:length]
	f.unread = f.unread[length:]
	return piece, nil
}

// ReadByte is for binary.ReadUvarint.
func (f *frames) ReadByte() (byte, error) {
	piece, err := f.take(1)
	if err != nil {
		return 0, err
	}
	return piece[0], nil
}

// offset is the number of bytes that have been taken.
func (f *frames) offset() int64 { return f.total - int64(len(f.unread)) }

// peekJSON drops white space, and returns the next byte without taking it.
func (f *frames) peekJSON() (byte, error) {
	for {
		for ; len(f.unread) > 0; f.unread = f.unread[1:] {
			if c := f.unread[0]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
				return c, nil
			}
		}
		if err := f.more(0); err != nil {
			return 0, err
		}
	}
}

// takeJSON returns the next value, which it does not check. The error is io.EOF only if none has begun.
func (f *frames) takeJSON() ([]byte, error) {
	if _, err := f.peekJSON(); err != nil {
		return nil, err
	}
	var splitter jsonSplitter
	for {
		if length, found := splitter.end(f.unread); found {
			return f.take(uint64(length))
		}
		if len(f.unread) > MaxObjectBytes {
			return nil, errTooLarge
		}
		if err := f.more(0); err != nil {
			return nil, unexpected(err)
		}
	}
}

// unexpected is for the end of a body that must go on.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
