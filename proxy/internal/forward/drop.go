package forward

import (
	"bufio"
	"cmp"
	"io"
	"iter"
	"net/http"

	"github.com/klauspost/compress/gzip"

	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

// Dropper takes managedFields out of one forwarded answer.
type Dropper struct {
	// Memory is for a protobuf list, which must be held whole.
	Memory *fair.Hold
	// Charge is told of the buffers that large objects are read into.
	Charge func(delta int64)
}

// GzipBytes is what Apply holds for a gzipped answer that is not a watch.
const GzipBytes = 1 << 20

// Changes reports whether Apply changes an answer.
func Changes(response *http.Response, drop wire.Drop) bool {
	encoding, err := wire.EncodingOf(response.Header.Get("Content-Type"))
	coding := response.Header.Get("Content-Encoding")
	return err == nil && response.StatusCode == http.StatusOK && drop.In(encoding) && (coding == "" || coding == "gzip")
}

// Apply has the answer to a get, a list or a watch changed as it is read. One that turns out malformed is cut off.
func (d *Dropper) Apply(response *http.Response, verb string, drop wire.Drop) {
	if !Changes(response, drop) {
		return
	}
	encoding, _ := wire.EncodingOf(response.Header.Get("Content-Type"))
	coding := response.Header.Get("Content-Encoding")
	header, body := response.Header.Clone(), response.Body
	response.Header.Del("Content-Length")
	if verb == "watch" {
		response.Header.Del("Content-Encoding") // a compressor for each open watch would take much memory
	}
	response.ContentLength, response.Body = -1, pull(body, func(to io.Writer) error {
		plain, err := wire.Decompress(header, body)
		if err != nil {
			return err
		}
		defer d.Memory.Close()
		dropper := wire.Dropper{Encoding: encoding, Charge: d.Charge, Reserve: d.Memory.Take}
		switch verb {
		case "watch":
			return dropper.CopyEvents(to, plain)
		case "list":
			return copyBuffered(to, plain, coding != "", dropper.CopyList)
		default:
			return copyBuffered(to, plain, coding != "", dropper.CopyObject)
		}
	})
}

func copyBuffered(to io.Writer, from io.Reader, gzipped bool, copyAll func(io.Writer, io.Reader) error) error {
	buffered := bufio.NewWriterSize(to, bufferSize)
	if !gzipped {
		if err := copyAll(buffered, from); err != nil {
			return err
		}
		return buffered.Flush()
	}
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // fails only for an unknown level
	if err := copyAll(zipped, from); err != nil {
		return err
	}
	return cmp.Or(zipped.Close(), buffered.Flush())
}

// pulled reads what a function writes. That runs only while Read does, so it needs no goroutine of its own.
type pulled struct {
	source io.Closer
	next   func() ([]byte, bool)
	stop   func()
	unread []byte
	err    error
}

func pull(source io.Closer, write func(io.Writer) error) *pulled {
	p := &pulled{source: source}
	p.next, p.stop = iter.Pull(func(yield func([]byte) bool) { p.err = write(yielder(yield)) })
	return p
}

func (p *pulled) Read(buffer []byte) (int, error) {
	for len(p.unread) == 0 {
		var more bool
		if p.unread, more = p.next(); !more {
			return 0, cmp.Or(p.err, io.EOF)
		}
	}
	n := copy(buffer, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *pulled) Close() error {
	defer p.stop()
	return p.source.Close()
}

type yielder func([]byte) bool

func (y yielder) Write(p []byte) (int, error) {
	if !y(p) {
		return 0, io.ErrClosedPipe
	}
	return len(p), nil
}
