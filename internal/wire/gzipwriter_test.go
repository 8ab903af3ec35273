package wire

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// randomObject is mostly of 2 KiB, and now and then too large to be gathered.
func randomObject(random *rand.Rand, t *Type, name string) *Object {
	size := 2000
	if random.IntN(300) == 0 {
		size = 300_000
	}
	data := strings.Repeat(fmt.Sprintf("line %014x;", random.Uint32()), size/20)
	body := fmt.Appendf(nil, `{"metadata":{"name":%q},"data":"%s"}`, name, data)
	if t.Encoding == Protobuf {
		body = appendField(appendField(nil, objectMeta, appendField(nil, metaName, name)), 2, data)
	}
	return new(Decoder).object(t, metadata{name: name}, body)
}

func randomList(random *rand.Rand, encoding Encoding, count int, blocks *Blocks) *List {
	l := &List{Type: newType(encoding, "v1", "ConfigMap"), ResourceVersion: "7", Blocks: blocks}
	l.Type.listKind = "ConfigMapList"
	for i := range count {
		l.Items = append(l.Items, randomObject(random, l.Type, fmt.Sprintf("o%05d", i)))
	}
	return l
}

// expectSameList has the standard library check the CRC and the length too.
func expectSameList(t *testing.T, l *List) {
	t.Helper()
	var plain, gzipped bytes.Buffer
	_, _ = l.WriteTo(&plain)
	z := NewGzipWriter(&gzipped)
	if z.WriteList(l) != nil || z.Close() != nil {
		t.Fatal("a write to a buffer failed")
	}
	reader, err := gzip.NewReader(&gzipped)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, plain.Bytes()) {
		t.Fatalf("got %d bytes of %d: %v", len(got), plain.Len(), err)
	}
}

func TestAGzippedListIsRightWhateverWasCompressedBefore(t *testing.T) {
	random, blocks := rand.New(rand.NewPCG(1, 2)), NewBlocks(func(int64) {})
	for _, encoding := range []Encoding{JSON, Protobuf} {
		l := randomList(random, encoding, 300, blocks)
		for step := range 12 {
			page, at := *l, random.IntN(len(l.Items))
			switch step % 4 {
			case 0:
				l.Items[at] = randomObject(random, l.Type, l.Items[at].Name)
			case 1:
				page.Items = l.Items[RunLength(l.Items):] // a run that was not the first is now
			case 2:
				page.Items = slices.Delete(slices.Clone(l.Items), at, at+1)
			case 3:
				page.Type, page.Items = l.Type.MetadataOnly(), nil
				for _, o := range l.Items[:RunLength(l.Items)] {
					page.Items = append(page.Items, o.MetadataOnly())
				}
			}
			expectSameList(t, &page)
		}
		expectSameList(t, &List{Type: l.Type, Blocks: blocks})
	}
}

func TestOnlyTheRunThatChangedIsCompressedAgain(t *testing.T) {
	var kept int64
	random, blocks := rand.New(rand.NewPCG(3, 4)), NewBlocks(func(bytes int64) { kept = bytes })
	l := randomList(random, JSON, 1000, blocks)
	expectSameList(t, l)
	before, first := map[*sharedBlock]bool{}, kept
	for _, b := range blocks.kept {
		before[b.sharedBlock] = true
	}
	if first == 0 || first > int64(l.Size()/2) {
		t.Errorf("%d bytes are counted for a list of %d", first, l.Size())
	}

	l.Items[500] = new(Decoder).object(l.Type, metadata{name: l.Items[500].Name}, l.Items[500].body)
	expectSameList(t, l)
	made := 0
	for _, b := range blocks.kept {
		if !before[b.sharedBlock] {
			made++
		}
	}
	if made != 1 || len(blocks.kept) != len(before) || kept != first {
		t.Errorf("%d of %d blocks are new; there were %d; %d bytes became %d", made, len(blocks.kept), len(before), first, kept)
	}

	blocks.Sweep()
	swept := kept
	if blocks.Clear(); swept != first || kept != 0 {
		t.Errorf("of %d bytes a sweep left %d, and clearing %d", first, swept, kept)
	}
}

func TestEachGzippedBatchCanBeReadBeforeTheNext(t *testing.T) {
	random, blocks := rand.New(rand.NewPCG(5, 6)), NewBlocks(func(int64) {})
	for _, encoding := range []Encoding{JSON, Protobuf} {
		l := randomList(random, encoding, 30, nil)
		// The second consumer's blocks are the first's, but for the events that its selector gives another type.
		for _, change := range []watch.EventType{watch.Modified, watch.Added} {
			var body bytes.Buffer
			var reader io.Reader
			z := NewGzipWriter(&body)
			for _, initial := range []bool{true, false, false} {
				batch, eventType := Batch{Initial: initial, Blocks: blocks}, change
				if initial {
					eventType = watch.Added
				}
				for _, o := range l.Items {
					batch.Add(eventType, o, batch.Arrived)
				}
				batch.Add(watch.Bookmark, l.Type.Bookmark("7", initial), batch.Arrived)
				want := batch.Bytes()
				err := z.WriteBatch(&batch)
				if reader == nil && err == nil {
					reader, err = gzip.NewReader(&body)
				}
				got := make([]byte, len(want))
				if err == nil {
					_, err = io.ReadFull(reader, got)
				}
				if err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%s, %s, initial %v: other bytes, or %v", encoding, change, initial, err)
				}
			}
			_ = z.Close()
			if rest, err := io.ReadAll(reader); err != nil || len(rest) > 0 {
				t.Errorf("the end has %d more bytes: %v", len(rest), err)
			}
		}
	}
}

func TestACrowdSharesABlockThatCannotBeKept(t *testing.T) {
	blocks, compressed := NewBlocks(func(int64) {}), 0
	r := run{"items", randomList(rand.New(rand.NewPCG(7, 8)), JSON, 1, nil).Items, true}
	compress := func() block { compressed++; return block{} }
	held := blocks.get(r, compress)
	blocks.Clear()
	runtime.GC()
	if blocks.get(r, compress) != held || compressed != 1 {
		t.Errorf("compressed %d times", compressed)
	}
}

func TestWhatIsWrittenWithoutABufferIsTheSameAndCanBeReadAtOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, encoding := range []Encoding{JSON, Protobuf} {
		l := randomList(random, encoding, 900, nil)
		var buffered, unbuffered bytes.Buffer
		_, _ = l.WriteTo(&buffered)
		l.Unbuffered = true
		if _, _ = l.WriteTo(&unbuffered); !bytes.Equal(buffered.Bytes(), unbuffered.Bytes()) {
			t.Errorf("the list in %s differs", encoding)
		}

		var gzipped bytes.Buffer
		var reader *gzip.Reader
		z := NewGzipWriter(&gzipped)
		for objects := range slices.Chunk(l.Items, 30) {
			var batch Batch
			for _, o := range objects {
				batch.Add(watch.Modified, o, time.Time{})
			}
			want := batch.Bytes()
			if reader == nil || random.IntN(3) > 0 {
				batch.DropBuffer()
			}
			if z.WriteBatch(&batch) != nil || batch.unbuffered && cap(batch.buffer.frames) > 1024 {
				t.Fatalf("the batch keeps %d bytes, or its write failed", cap(batch.buffer.frames))
			}
			if reader == nil {
				reader, _ = gzip.NewReader(&gzipped)
			}
			got := make([]byte, len(want))
			if _, err := io.ReadFull(reader, got); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("a batch in %s differs: %v", encoding, err)
			}
		}
		_ = z.Close()
		if rest, err := io.ReadAll(reader); err != nil || len(rest) > 0 {
			t.Errorf("the end has %d bytes: %v", len(rest), err)
		}
	}
}
