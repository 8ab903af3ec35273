package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func sampleLists(t *testing.T) map[string]Encoding {
	const a, b = `"metadata":{"name":"a"},"x":["]",1,{}]}`, `"metadata":{"name":"b"},"x":"\"}"}`
	const typed = `{"apiVersion":"x/v1","kind":"A",`
	return map[string]Encoding{
		`{"kind":"AList","apiVersion":"x/v1","metadata":{"resourceVersion":"7"},"items":[{` + a + `,{` + b + `]}`:                  JSON,
		`{"apiVersion":"x/v1","items":[` + typed + a + `,` + typed + b + `],"kind":"Bs","metadata":{"resourceVersion":"7"}}`:       JSON,
		`{ "n": 1 , "items" : [ {` + a + ` , {` + b + ` ], "metadata":{"resourceVersion":"7"},"apiVersion":"x/v1","kind":"AList"}`: JSON,
		string(metadataList(t, metav1.ListMeta{ResourceVersion: "7", RemainingItemCount: new(int64(3))},
			metav1.ObjectMeta{Name: "a"}, metav1.ObjectMeta{Name: "b"})): Protobuf,
	}
}

func readAll(r *ListReader) (names string, last *Object, err error) {
	defer r.Close()
	for {
		o, err := r.Next()
		if err != nil {
			return names, last, err
		}
		names, last = names+o.Name, o
	}
}

func TestAListIsReadAsItArrivesWhateverTheOrderOfItsMembers(t *testing.T) {
	for document, encoding := range sampleLists(t) {
		source := strings.NewReader(document)
		r := (&Decoder{Encoding: encoding}).Items(iotest.OneByteReader(source))
		if first, err := r.Next(); err != nil || first.Name != "a" || source.Len() < len(`{"name":"b"}`) {
			t.Errorf("%q: the first item came with %d bytes to go: %v", document, source.Len(), err)
		}
		names, last, err := readAll(r)
		if names != "b" || !errors.Is(err, io.EOF) || r.ResourceVersion != "7" {
			t.Fatalf("%q: got %q at %q, and %v", document, names, r.ResourceVersion, err)
		}
		if event := string(framed(watch.Added, last)); encoding == JSON && !strings.Contains(event, `"kind":"A"`) {
			t.Errorf("%q: the event is %s", document, event)
		}
	}
}

func TestAListThatIsCutAnywhereIsNeverWhole(t *testing.T) {
	for document, encoding := range sampleLists(t) {
		// The envelope's last fields are empty, and optional.
		for length := range len(strings.TrimSuffix(document, protobufTail)) {
			_, _, err := readAll((&Decoder{Encoding: encoding}).Items(strings.NewReader(document[:length])))
			if !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%q ended with %v", document[:length], err)
			}
		}
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	for n := copy(p, []byte{byte(e)}); n < len(p); {
		n += copy(p[n:], p[:n])
	}
	return len(p), nil
}

func TestAnObjectPastTheLimitIsRefusedBeforeItIsRead(t *testing.T) {
	list := appendFieldStart(appendFieldStart(protobufHead("v1", "AList"), unknownRaw, 1<<30), listItems, MaxObjectBytes+1)
	var charged int64
	decoder := &Decoder{Encoding: Protobuf, Charge: func(delta int64) { charged += max(0, delta) }}
	_, _, listErr := readAll(decoder.Items(io.MultiReader(bytes.NewReader(list), endless(0))))
	_, eventErr := decoder.Events(endless(0x7f)).Next()
	if !errors.Is(listErr, errTooLarge) || !errors.Is(eventErr, errTooLarge) || charged != 0 {
		t.Errorf("got %v and %v, and %d bytes were charged", listErr, eventErr, charged)
	}
}

func largeEvent(t *testing.T, charge func(int64)) (*EventReader, Event) {
	body := line("ADDED", `{"kind":"A","apiVersion":"v1","metadata":{"name":"a"},"x":"`+strings.Repeat("x", 1<<20)+`"}`)
	r := (&Decoder{Encoding: JSON, Charge: charge}).Events(strings.NewReader(body))
	event, err := r.Next()
	if err != nil {
		t.Fatal(err)
	}
	return r, event
}

func TestTheBufferForALargeEventIsChargedAndThenFreed(t *testing.T) {
	var now, most int64
	r, _ := largeEvent(t, func(delta int64) {
		now += delta
		most = max(most, now)
	})
	if most < 1<<20 || now != 0 || len(r.frames.buffer) > ordinaryBuffer {
		t.Errorf("%d bytes were charged at most and %d are now, for a buffer of %d", most, now, len(r.frames.buffer))
	}
}

// sharedWrite notes whether it is given the very bytes of an object.
type sharedWrite struct {
	bytes.Buffer
	object *Object
	shared bool
}

func (w *sharedWrite) Write(p []byte) (int, error) {
	w.shared = w.shared || &p[len(p)-1] == &w.object.body[len(w.object.body)-1]
	return w.Buffer.Write(p)
}

func TestALargeObjectIsNotCopiedForEachConsumer(t *testing.T) {
	_, event := largeEvent(t, nil)
	batchOf := func(eventType watch.EventType) *Batch {
		var batch Batch
		batch.Add(eventType, event.Object, time.Time{})
		return &batch
	}
	list := &List{Type: event.Object.typ, Items: []*Object{event.Object}}
	for _, source := range []io.WriterTo{batchOf(watch.Added), list} {
		w := &sharedWrite{object: event.Object}
		if _, err := source.WriteTo(w); err != nil || !w.shared {
			t.Errorf("a %T copied the object, or failed with %v", source, err)
		}
	}
	for first := range batchOf(watch.Added).Messages() {
		for second := range batchOf(watch.Added).Messages() {
			if &first[0] != &second[0] || !bytes.Equal(first, batchOf(watch.Added).Bytes()) {
				t.Error("two WebSockets don't share the message")
			}
		}
		for other := range batchOf(watch.Deleted).Messages() {
			if !bytes.Equal(other, batchOf(watch.Deleted).Bytes()) {
				t.Error("a DELETED was sent the message of an ADDED")
			}
		}
	}
}
