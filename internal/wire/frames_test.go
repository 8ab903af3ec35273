package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// answerOf is a list and a watch of the same objects, each of which has an annotation of the size.
func answerOf(t testing.TB, encoding Encoding, count, size int) (list, events []byte) {
	metas, items := make([]metav1.ObjectMeta, count), make([]string, count)
	for i := range metas {
		metas[i] = metav1.ObjectMeta{Name: fmt.Sprint(i), Annotations: map[string]string{"x": strings.Repeat("x", size)}}
		items[i] = fmt.Sprintf(`{"metadata":{"name":"%d","annotations":{"x":%q}}}`, i, metas[i].Annotations["x"])
	}
	list = []byte(`{"kind":"AList","apiVersion":"v1","items":[` + strings.Join(items, ",") + `]}`)
	if encoding == Protobuf {
		list = metadataList(t, metav1.ListMeta{}, metas...)
	}
	decoded, err := (&Decoder{Encoding: encoding}).List(list)
	if err != nil {
		t.Fatal(err)
	}
	var batch Batch
	for _, o := range decoded.Items {
		batch.Add(watch.Added, o, time.Time{})
	}
	return list, batch.Bytes()
}

// readers each read a whole answer: its events if the name says so, and otherwise its list.
var readers = map[string]func(Decoder, io.Reader) error{
	"events": func(d Decoder, body io.Reader) (err error) {
		r := d.Events(body)
		defer r.Close()
		for err == nil {
			_, err = r.Next()
		}
		return err
	},
	"list": func(d Decoder, body io.Reader) (err error) {
		r := d.Items(body)
		defer r.Close()
		for err == nil {
			_, err = r.Next()
		}
		return err
	},
	"dropped events": func(d Decoder, body io.Reader) error {
		return Dropper{Encoding: d.Encoding, Charge: d.Charge}.CopyEvents(io.Discard, body)
	},
	"dropped list": func(d Decoder, body io.Reader) error {
		return Dropper{Encoding: d.Encoding, Charge: d.Charge, Reserve: func(int64) bool { return true }}.CopyList(io.Discard, body)
	},
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func TestAReaderThatWaitsAtTheStartOfAnObjectHoldsNothingForTheOneBefore(t *testing.T) {
	const size, begun = 600 << 10, 20 << 10
	for _, encoding := range []Encoding{JSON, Protobuf} {
		list, events := answerOf(t, encoding, 2, size)
		for name, read := range readers {
			answer := list
			if strings.HasSuffix(name, "events") {
				answer = events
			}
			var charged, most int64
			held := int64(-1)
			wait := readFunc(func([]byte) (int, error) { held = charged; return 0, io.EOF })
			charge := func(delta int64) { charged += delta; most = max(most, charged) }
			err := read(Decoder{Encoding: encoding, Charge: charge},
				io.MultiReader(bytes.NewReader(answer[:size+begun]), wait, bytes.NewReader(answer[size+begun:])))
			if err != nil && !errors.Is(err, io.EOF) || most < size || held != 0 || charged != 0 {
				t.Errorf("%s in %v: %d bytes were charged at most, %d during the wait and %d at the end: %v",
					name, encoding, most, held, charged, err)
			}
		}
	}
}

func TestAListsReaderKeepsNoItemThatItHasGiven(t *testing.T) {
	for _, encoding := range []Encoding{JSON, Protobuf} {
		list, _ := answerOf(t, encoding, 2, 100)
		var first weak.Pointer[Object]
		isKept := true
		wait := readFunc(func([]byte) (int, error) {
			runtime.GC()
			isKept = first.Value() != nil
			return 0, io.EOF
		})
		r := (&Decoder{Encoding: encoding}).Items(io.MultiReader(bytes.NewReader(list[:len(list)-50]), wait))
		o, err := r.Next()
		if err != nil {
			t.Fatal(err)
		}
		first = weak.Make(o)
		if _, _, _ = readAll(r); isKept {
			t.Errorf("in %v the first item was alive while the second was awaited", encoding)
		}
	}
}

func TestAWatchThatWaitsEarlyInAnEventHasAnOrdinaryBuffer(t *testing.T) {
	// Each size leaves another part of the second event in the buffer.
	for size := 200 << 10; size < 264<<10; size += 7 << 10 {
		for _, encoding := range []Encoding{JSON, Protobuf} {
			_, events := answerOf(t, encoding, 2, size)
			source := bytes.NewReader(events)
			var charged int64
			allowed := len(events)
			body := readFunc(func(p []byte) (n int, err error) {
				if allowed < 0 {
					return 0, io.ErrNoProgress
				}
				n, err = source.Read(p)
				allowed -= n
				return n, err
			})
			r := (&Decoder{Encoding: encoding, Charge: func(delta int64) { charged += delta }}).Events(body)
			_, first := r.Next()
			allowed = ordinaryBuffer / 2
			if _, second := r.Next(); first != nil || !errors.Is(second, io.ErrNoProgress) || charged != 0 {
				t.Errorf("events of %d bytes in %v: got %v and %v, with %d bytes charged", size, encoding, first, second, charged)
			}
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, encoding := range []Encoding{JSON, Protobuf} {
		for _, size := range []int{2 << 10, 100 << 10, 1e6} {
			list, events := answerOf(b, encoding, 16<<20/size, size)
			for i, answer := range [][]byte{list, events} {
				name := []string{"list", "events"}[i]
				b.Run(fmt.Sprint(name, "/", encoding, "/", size), func(b *testing.B) {
					b.SetBytes(int64(len(answer)))
					b.ReportAllocs()
					for b.Loop() {
						if err := readers[name](Decoder{Encoding: encoding}, bytes.NewReader(answer)); !errors.Is(err, io.EOF) {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
