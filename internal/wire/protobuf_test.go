package wire

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// The expected bytes come from apimachinery's generated code, which is the server's.

type message interface{ Marshal() ([]byte, error) }

func marshal(t testing.TB, m message) []byte {
	t.Helper()
	encoded, err := m.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func enveloped(t testing.TB, apiVersion, kind string, m message) []byte {
	t.Helper()
	unknown := &runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: marshal(t, m)}
	return append([]byte("k8s\x00"), marshal(t, unknown)...)
}

func serverEvent(t testing.TB, eventType string, envelope []byte) []byte {
	t.Helper()
	event := marshal(t, &metav1.WatchEvent{Type: eventType, Object: runtime.RawExtension{Raw: envelope}})
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

func metadataEvent(t testing.TB, eventType string, meta metav1.ObjectMeta) []byte {
	t.Helper()
	return serverEvent(t, eventType, enveloped(t, "meta.k8s.io/v1", "PartialObjectMetadata", &metav1.PartialObjectMetadata{ObjectMeta: meta}))
}

func metadataList(t testing.TB, meta metav1.ListMeta, items ...metav1.ObjectMeta) []byte {
	t.Helper()
	list := &metav1.PartialObjectMetadataList{ListMeta: meta}
	for _, item := range items {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: item})
	}
	return enveloped(t, "meta.k8s.io/v1", "PartialObjectMetadataList", list)
}

var sampleMeta = metav1.ObjectMeta{Name: "a", Namespace: "n", UID: "u", ResourceVersion: "7", Labels: map[string]string{"k": "v"}}

func TestAProtobufWatchYieldsWholeEventsWhereverItIsCut(t *testing.T) {
	expired := serverEvent(t, "ERROR", enveloped(t, "v1", "Status", &metav1.Status{Code: 410, Message: "too old"}))
	expectWholeEventsOnly(t, Protobuf, slices.Concat(metadataEvent(t, "ADDED", sampleMeta), expired))
}

func TestOurProtobufBookmarkDecodesAsTheServersDoes(t *testing.T) {
	var bookmark metav1.PartialObjectMetadata
	if err := bookmark.Unmarshal(newType(Protobuf, "v1", "Pod").Bookmark("9", true).body); err != nil {
		t.Fatal(err)
	}
	if bookmark.ResourceVersion != "9" || bookmark.Annotations[metav1.InitialEventsAnnotationKey] != "true" {
		t.Errorf("got %v", bookmark)
	}
}

type largestWrite struct {
	bytes.Buffer
	largest int
}

func (w *largestWrite) Write(p []byte) (int, error) {
	w.largest = max(w.largest, len(p))
	return w.Buffer.Write(p)
}

func TestALargeListIsWrittenInChunks(t *testing.T) {
	large := metav1.ObjectMeta{Name: strings.Repeat("x", 10_000)}
	document := metadataList(t, metav1.ListMeta{ResourceVersion: "9"}, slices.Repeat([]metav1.ObjectMeta{large}, 200)...)
	list, err := (&Decoder{Encoding: Protobuf}).List(document)
	if err != nil {
		t.Fatal(err)
	}
	var out largestWrite
	if _, err := list.WriteTo(&out); err != nil || !bytes.Equal(out.Bytes(), document) || out.largest > len(document)/4 {
		t.Errorf("wrote %d of %d bytes, up to %d at once: %v", out.Len(), len(document), out.largest, err)
	}
}

func FuzzProtobufMetadata(f *testing.F) {
	f.Add("a", "n", "u", "7", "k", "v", uint64(128), uint16(3))
	f.Add(strings.Repeat("a", 120), "", "", "", "", "\xff", uint64(1)<<62, uint16(300))
	f.Fuzz(func(t *testing.T, name, namespace, uid, version, key, value string, stamp uint64, left uint16) {
		meta := metav1.ObjectMeta{
			Name: name, Namespace: namespace, UID: types.UID(uid), ResourceVersion: version,
			Labels: map[string]string{key: value, value: key}, Annotations: map[string]string{key: name},
		}
		document := metadataList(t, metav1.ListMeta{ResourceVersion: version, Continue: value, RemainingItemCount: new(int64(left) + 1)}, meta)
		list, err := (&Decoder{Encoding: Protobuf}).List(document)
		if err != nil {
			t.Fatal(err)
		}
		o := list.Items[0]
		if o.Name != name || o.Namespace != namespace || o.UID != uid || o.ResourceVersion != version || !maps.Equal(labelMap(o), meta.Labels) {
			t.Errorf("got %+v, want %+v", o, meta)
		}
		if list.Remaining = int64(left) + 1; !bytes.Equal(written(t, list), document) {
			t.Errorf("the list: got %q, want %q", written(t, list), document)
		}
		meta.ResourceVersion = FormatVersion(stamp)
		if got, want := framed(watch.Deleted, o.Restamped(stamp)), metadataEvent(t, "DELETED", meta); !bytes.Equal(got, want) {
			t.Errorf("the event: got %q, want %q", got, want)
		}
	})
}

func FuzzProtobufDocuments(f *testing.F) {
	f.Add(metadataList(f, metav1.ListMeta{ResourceVersion: "9"}, sampleMeta, sampleMeta))
	f.Add(metadataEvent(f, "ADDED", sampleMeta))
	f.Add(serverEvent(f, "ERROR", enveloped(f, "v1", "Status", &metav1.Status{Code: 410})))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, document []byte) {
		events, _ := relay(Protobuf, bytes.NewReader(document))
		if list, err := (&Decoder{Encoding: Protobuf}).List(document); err == nil {
			again, err := (&Decoder{Encoding: Protobuf}).List(written(t, list))
			if err != nil || !slices.EqualFunc(again.Items, list.Items, (*Object).SameContent) {
				t.Errorf("can't read back the list %q: %v", written(t, list), err)
			}
			for _, item := range list.Items {
				events = append(events, framed(watch.Deleted, item.Restamped(1))...)
			}
		}
		if again, err := relay(Protobuf, bytes.NewReader(events)); !bytes.Equal(again, events) {
			t.Errorf("can't read back the events %q: %v", events, err)
		}
	})
}
