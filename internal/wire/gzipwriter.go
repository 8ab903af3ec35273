package wire

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	// gzipHeader has no name and no time.
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
	// finalBlock is an empty one.
	finalBlock = "\x01\x00\x00\xff\xff"
)

// GzipWriter writes one gzipped body, from blocks that it shares with other consumers. Between
// calls it holds no memory, and its reader can decode all that has been written.
type GzipWriter struct {
	to          io.Writer
	begun       bool
	length, crc uint32
}

// NewGzipWriter writes nothing yet.
func NewGzipWriter(w io.Writer) *GzipWriter { return &GzipWriter{to: w} }

// gather adds a block to a write. A large one goes out at once, from the shared bytes.
func (z *GzipWriter) gather(out *gatherer, b *block) {
	z.length, z.crc = z.length+b.length, crcMultiply(z.crc, b.shift)^b.crc
	out.add(z.begin(out.buffer), b.deflated, "")
	runtime.KeepAlive(b) // others find it only while it is held
}

func (z *GzipWriter) begin(dst []byte) []byte {
	if z.begun {
		return dst
	}
	z.begun = true
	return append(dst, gzipHeader...)
}

func (z *GzipWriter) gatherBytes(out *gatherer, p []byte) {
	z.gather(out, new(deflate(func(plain *gatherer) { plain.write(p) })))
}

// WriteObject writes an object as the answer to a GET has it.
func (z *GzipWriter) WriteObject(o *Object) error {
	out := gatherer{to: z.to, limit: listChunk}
	z.gatherBytes(&out, o.Document())
	out.flush()
	return out.err
}

// WriteList writes what List.WriteTo does.
func (z *GzipWriter) WriteList(l *List) error {
	buffer := listBuffers.Get().(*listBuffer)
	defer listBuffers.Put(buffer)
	out := gatherer{to: z.to, buffer: buffer[:0], limit: listChunk}
	before, after := l.envelope()
	z.gatherBytes(&out, before)
	for from := 0; from < len(l.Items) && out.err == nil; {
		to := from + RunLength(l.Items[from:])
		// The framing is all that addItem looks at.
		framing := "items " + strconv.FormatBool(from == 0) + strconv.FormatBool(l.Type.typedItems) +
			strconv.FormatBool(l.DropsManagedFields)
		z.gather(&out, l.Blocks.get(run{framing, l.Items[from:to], true}, func() block {
			return deflate(func(plain *gatherer) {
				for i := from; i < to; i++ {
					l.addItem(plain, i)
				}
			})
		}))
		from = to
	}
	z.gatherBytes(&out, after)
	out.flush()
	return out.err
}

// WriteBatch writes what Batch.WriteTo does.
func (z *GzipWriter) WriteBatch(b *Batch) error {
	if b.unbuffered {
		if _, err := b.WriteTo(stored{z}); err != nil {
			return err
		}
		return z.store(nil) // a reader gives out what it has at an empty block
	}
	out := gatherer{to: z.to, buffer: b.buffer.frames[:0], limit: batchBytes}
	for rest := b.buffer.events; len(rest) > 0 && out.err == nil; {
		// Consumers differ in which changes come to them together, so each change is a block of its own.
		events, objects := rest[:1], []*Object{rest[0].Object}
		isRun := b.Initial && rest[0].Type == watch.Added
		for isRun && len(events) < len(rest) && rest[len(events)].Type == watch.Added {
			objects = append(objects, rest[len(events)].Object)
			events = rest[:len(objects)]
		}
		blocks := b.Blocks
		if events[0].Object.typ.Shape == Table && !b.framedColumns {
			blocks = nil // only this consumer is sent the columns with it
		}
		z.gather(&out, blocks.get(run{string(events[0].Type), objects, isRun}, func() block {
			return deflate(func(plain *gatherer) { b.frame(plain, events) })
		}))
		rest = rest[len(events):]
	}
	out.flush()
	b.buffer.frames = out.buffer
	return out.err
}

// stored writes bytes as they are.
type stored struct{ *GzipWriter }

func (s stored) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, math.MaxUint16) {
		if err := s.store(piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// store writes a block that is not compressed.
func (z *GzipWriter) store(p []byte) error {
	z.length, z.crc = z.length+uint32(len(p)), crc32.Update(z.crc, crc32.IEEETable, p)
	head := binary.LittleEndian.AppendUint16(append(z.begin(nil), 0), uint16(len(p)))
	out := gatherer{to: z.to}
	out.write(binary.LittleEndian.AppendUint16(head, ^uint16(len(p))))
	out.write(p)
	return out.err
}

// Close ends the body.
func (z *GzipWriter) Close() error {
	end := binary.LittleEndian.AppendUint32(append(z.begin(nil), finalBlock...), z.crc)
	_, err := z.to.Write(binary.LittleEndian.AppendUint32(end, z.length))
	return err
}
