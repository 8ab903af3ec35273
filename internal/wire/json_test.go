package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	builtInItem = `{"metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"7","labels":{"k":"v"},` +
		`"annotations":{"kcp.io/cluster":"root","tricky":"\\\"}{\\"}},"data":{"resourceVersion":"7"}}`
	customItem = `{"a":[{"kind":"Inner"}],"apiVersion":"x.io/v1","kind":"Widget","metadata":{"name":"w","resourceVersion":"8"}}`
	tableRow   = `{"cells":["a",1],"object":{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{"name":"a","resourceVersion":"7"}}}`
)

var typedItem = `{"kind":"ConfigMap","apiVersion":"v1",` + builtInItem[1:]

func line(eventType, object string) string {
	return `{"type":"` + eventType + `","object":` + object + "}\n"
}

func tableOf(columns string) string {
	return `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"7"},"columnDefinitions":` + columns + `,"rows":[` + tableRow + `]}`
}

var jsonLists = []string{
	`{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"9"},"items":[]}`,
	`{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"9","continue":"next"},"items":[` + builtInItem + "," + builtInItem + `]}`,
	`{"apiVersion":"x.io/v1","items":[` + customItem + `],"kind":"Gadgets","metadata":{"continue":"","resourceVersion":"9"}}`,
	`{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"9"},"items":null}`,
}

var jsonWatches = []string{
	line("ADDED", typedItem) + line("DELETED", typedItem),
	line("MODIFIED", customItem),
	line("ADDED", tableOf(`[{"name":"Name"},{"name":"Data"}]`)) + line("MODIFIED", tableOf("null")),
}

func written(t *testing.T, list *List) []byte {
	t.Helper()
	var out bytes.Buffer
	if n, err := list.WriteTo(&out); err != nil || n != int64(out.Len()) {
		t.Fatalf("wrote %d of %d bytes: %v", n, out.Len(), err)
	}
	return out.Bytes()
}

// relay reads a watch and writes it again, up to the error that ends it.
func relay(encoding Encoding, body io.Reader) ([]byte, error) {
	var batch Batch
	for events := (&Decoder{Encoding: encoding}).Events(body); ; {
		event, err := events.Next()
		switch {
		case err != nil && batch.Len() == 0:
			return nil, err
		case err != nil:
			return batch.Bytes(), err
		case event.Type == watch.Error:
			batch.AddError(encoding, *event.Status)
		default:
			batch.Add(event.Type, event.Object, time.Time{})
		}
	}
}

func framed(eventType watch.EventType, o *Object) []byte {
	var batch Batch
	batch.Add(eventType, o, time.Time{})
	return batch.Bytes()
}

func TestJSONListsLeaveAsTheyCameEvenIfTheyCamePretty(t *testing.T) {
	for _, document := range jsonLists {
		var pretty bytes.Buffer
		if err := json.Indent(&pretty, []byte(document), "", "  "); err != nil {
			t.Fatal(err)
		}
		list, err := (&Decoder{Encoding: JSON}).List(pretty.Bytes())
		if err != nil {
			t.Fatal(err)
		}
		if got := string(written(t, list)); got != document+"\n" {
			t.Errorf("got  %swant %s", got, document)
		}
	}
}

func TestAListItemGainsItsTypeInAnEventAndIsRestampedOnlyInItsMetadata(t *testing.T) {
	list, err := (&Decoder{Encoding: JSON, Wildcard: true}).List([]byte(jsonLists[1]))
	if err != nil {
		t.Fatal(err)
	}
	item := list.Items[0]
	if item.Key != "root/n/a" || item.Namespace != "n" || item.Name != "a" {
		t.Errorf("got the key %q, namespace %q and name %q", item.Key, item.Namespace, item.Name)
	}
	want := line("DELETED", strings.Replace(typedItem, `"7"`, `"1234"`, 1))
	if got := string(framed(watch.Deleted, item.Restamped(1234))); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if got := string(framed(watch.Added, item)); got != line("ADDED", typedItem) {
		t.Errorf("restamping changed the original: %s", got)
	}
}

func TestADocumentThatIsNoListIsNeverAnEmptyOne(t *testing.T) {
	for _, encoding := range []Encoding{JSON, Protobuf} {
		for _, document := range []string{
			"", "null", "{}", "[]", "<html>", "k8s\x00", `{"kind":"Status","status":"Success"}`, `{"items":[]}`,
			`{"kind":"List","items":{}}`, `{"kind":"List","items":[null]}`, jsonLists[1][:200],
		} {
			if _, err := (&Decoder{Encoding: encoding}).List([]byte(document)); !errors.Is(err, ErrMalformed) {
				t.Errorf("%s %q: got %v", encoding, document, err)
			}
		}
	}
}

// expectWholeEventsOnly cuts a watch at every byte, and feeds it one byte at a time.
func expectWholeEventsOnly(t *testing.T, encoding Encoding, body []byte) {
	t.Helper()
	for cut := range len(body) + 1 {
		got, err := relay(encoding, iotest.OneByteReader(bytes.NewReader(body[:cut])))
		wantErr := io.ErrUnexpectedEOF
		if len(got) >= cut { // a JSON event is whole without its newline
			wantErr = io.EOF
		}
		if !bytes.HasPrefix(body, got) || len(got) > cut+1 || !errors.Is(err, wantErr) || cut == len(body) && len(got) != cut {
			t.Fatalf("cut at %d of %q: got %q and %v", cut, body, got, err)
		}
	}
}

func TestAJSONWatchYieldsWholeEventsWhereverItIsCut(t *testing.T) {
	for _, body := range jsonWatches {
		expectWholeEventsOnly(t, JSON, []byte(body))
	}
}

func FuzzJSONMetadata(f *testing.F) {
	for _, seed := range []string{builtInItem, typedItem, customItem, `{"metadata":{"name":"\u00e9\ud800<","labels":{"\n":1}}}`, `{"metadata":[]}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		var object map[string]any
		if json.Unmarshal(document, &object) != nil || len(object) == 0 {
			return
		}
		// Like the server's, these bytes have no repeated keys and no needless escapes.
		canonical, err := json.Marshal(object)
		if err != nil {
			t.Fatal(err)
		}
		o, err := new(Decoder).jsonObject(newType(JSON, "v1", "ConfigMap"), canonical)
		if err != nil {
			t.Fatal(err)
		}

		meta, _ := object["metadata"].(map[string]any)
		for key, got := range map[string]string{"name": o.Name, "namespace": o.Namespace, "uid": o.UID, "resourceVersion": o.ResourceVersion} {
			if want, _ := meta[key].(string); got != want {
				t.Errorf("%s: got %q, want %q", key, got, want)
			}
		}
		labels, _ := meta["labels"].(map[string]any)
		if !maps.EqualFunc(labelMap(o), labels, func(got string, value any) bool { want, _ := value.(string); return got == want }) {
			t.Errorf("labels: got %q, want %q", o.Labels, labels)
		}
		if _, has := meta["resourceVersion"]; has {
			meta["resourceVersion"] = "42"
		}
		if want, _ := json.Marshal(object); !bytes.Equal(o.Restamped(42).body, want) {
			t.Errorf("restamped: got %s, want %s", o.Restamped(42).body, want)
		}
	})
}

func labelMap(o *Object) map[string]string {
	labels := map[string]string{}
	for _, label := range o.Labels {
		labels[label.Key] = o.Labels.Get(label.Key)
	}
	return labels
}

func FuzzJSONDocuments(f *testing.F) {
	for _, seed := range append(jsonLists, jsonWatches...) {
		f.Add([]byte(seed))
	}
	f.Add([]byte(line("ERROR", `{"code":410}`)))
	f.Fuzz(func(t *testing.T, document []byte) {
		events, _ := relay(JSON, bytes.NewReader(document))
		if list, err := (&Decoder{Encoding: JSON}).List(document); err == nil {
			events = append(events, written(t, list)...)
			events = append(events, framed(watch.Bookmark, list.Type.Bookmark("1", true))...)
			for _, item := range list.Items {
				events = append(events, framed(watch.Deleted, item.Restamped(1))...)
			}
		}
		for text := range bytes.Lines(events) {
			if !json.Valid(text) {
				t.Errorf("wrote %q", text)
			}
		}
	})
}
