package wire

import (
	"bytes"
	"hash/crc32"
	"runtime"
	"sync"

	"github.com/klauspost/compress/flate"
)

// block is deflate data that refers to nothing before it, and ends at a whole byte. So blocks can be joined
// in any order, and a reader can decode all of one without waiting for the next.
type block struct {
	deflated []byte
	// length and crc are of the plain bytes.
	length, crc uint32
	// shift moves the CRC of what came before past this block.
	shift uint32
}

// deflater compresses one block at a time.
type deflater struct {
	flate  *flate.Writer
	output bytes.Buffer
	// frames is room for the framing of what is written.
	frames      [batchBytes + 2*largeBody]byte
	length, crc uint32
}

var deflaters = sync.Pool{New: func() any {
	writer, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only for an unknown level
	return &deflater{flate: writer}
}}

// deflating keeps a crowd from having a deflater of 1 MiB each. More at once would be no quicker.
var deflating = make(chan struct{}, runtime.GOMAXPROCS(0))

func (d *deflater) Write(p []byte) (int, error) {
	d.length, d.crc = d.length+uint32(len(p)), crc32.Update(d.crc, crc32.IEEETable, p)
	return d.flate.Write(p)
}

// deflate compresses what frame adds to a gatherer.
func deflate(frame func(*gatherer)) block {
	deflating <- struct{}{}
	defer func() { <-deflating }()
	d := deflaters.Get().(*deflater)
	defer deflaters.Put(d)
	d.output.Reset()
	d.flate.Reset(&d.output)
	d.length, d.crc = 0, 0
	plain := gatherer{to: d, buffer: d.frames[:0], limit: batchBytes}
	frame(&plain)
	plain.flush()
	_ = d.flate.Flush() // a buffer takes everything
	return block{bytes.Clone(d.output.Bytes()), d.length, d.crc, crcShift(d.length)}
}

// A CRC is the remainder of a polynomial, in which n more bytes multiply all that came before by x^(8n).
// The standard library can't join two. Bit 31 is x^0, as in its tables.
const crcOne, crcX8 = 1 << 31, 1 << (31 - 8)

func crcMultiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.IEEE*(b&1)
	}
	return product
}

// crcShift is x^(8n).
func crcShift(n uint32) uint32 {
	shift := uint32(crcOne)
	for square := uint32(crcX8); n > 0; n, square = n>>1, crcMultiply(square, square) {
		if n&1 == 1 {
			shift = crcMultiply(shift, square)
		}
	}
	return shift
}
