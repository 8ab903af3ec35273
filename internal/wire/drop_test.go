package wire

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDropIsCutFromAcceptAndTheFirstClauseOfAnEncodingDecides(t *testing.T) {
	const j, p, drop = string(JSON), string(Protobuf), ";drop=" + ManagedFields
	for accept, want := range map[string]struct {
		rest string
		drop Drop
	}{
		j + drop:                                {j, Drop{JSON: true}},
		p + drop + "," + j:                      {p + "," + j, Drop{Protobuf: true}},
		j + "," + j + drop:                      {j + "," + j, Drop{}},
		j + "; drop=status+" + ManagedFields:    {j, Drop{JSON: true}},
		j + `;drop="` + ManagedFields + `";q=1`: {j + ";q=1", Drop{JSON: true}},
		j + ";drop=status":                      {j, Drop{}},
		j + ";drop":                             {j, Drop{}},
		"application/yaml" + drop:               {"application/yaml" + drop, Drop{}},
	} {
		if rest, got := CutDrop(accept); rest != want.rest || got != want.drop {
			t.Errorf("%s: got %s and %+v, want %+v", accept, rest, got, want)
		}
	}
}

// dropCase is an answer, and the same without managedFields.
type dropCase struct {
	encoding    Encoding
	copyAll     func(Dropper, io.Writer, io.Reader) error
	whole, lean string
}

func (c dropCase) run(body string, hasRoom bool) (string, error) {
	var out bytes.Buffer
	d := Dropper{Encoding: c.encoding, Reserve: func(int64) bool { return hasRoom }}
	err := c.copyAll(d, &out, iotest.OneByteReader(strings.NewReader(body)))
	return out.String(), err
}

func dropCases(t *testing.T) (lists, others []dropCase) {
	managed := sampleMeta
	managed.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "a"}, {Manager: "b"}}
	lists = []dropCase{{
		Protobuf, Dropper.CopyList,
		string(metadataList(t, metav1.ListMeta{Continue: "c"}, managed, sampleMeta)),
		string(metadataList(t, metav1.ListMeta{Continue: "c"}, sampleMeta, sampleMeta)),
	}}
	others = []dropCase{{
		Protobuf, Dropper.CopyEvents,
		string(metadataEvent(t, "ADDED", managed)), string(metadataEvent(t, "ADDED", sampleMeta)),
	}}
	const fields, inner = `"managedFields":[{"a":"]}"}]`, `"annotations":{"managedFields":"stays"}`
	metadata := map[string]string{fields: "", fields + "," + inner: inner, inner + "," + fields: inner, inner: inner}
	for whole, lean := range metadata {
		in := func(form string) (string, string) {
			const object = `{"spec":{"metadata":{"managedFields":[]}},"metadata":{%}}`
			form = strings.ReplaceAll(form, "%", object) + "\n"
			return strings.ReplaceAll(form, "%", whole), strings.ReplaceAll(form, "%", lean)
		}
		add := func(to *[]dropCase, copyAll func(Dropper, io.Writer, io.Reader) error, form string) {
			whole, lean := in(form)
			*to = append(*to, dropCase{JSON, copyAll, whole, lean})
		}
		add(&lists, Dropper.CopyList, `{"items":[%,%],"unknown":[1],"metadata":{}}`)
		add(&lists, Dropper.CopyList, `{"rows":[{"cells":[],"object":%},{"object":null}]}`)
		add(&others, Dropper.CopyObject, `%`)
		add(&others, Dropper.CopyEvents, `{"type":"ADDED","object":%}`)
	}
	return lists, others
}

func TestOnlyAnObjectsOwnManagedFieldsAreDropped(t *testing.T) {
	lists, others := dropCases(t)
	for _, c := range append(lists, others...) {
		if got, err := c.run(c.whole, true); err != nil || got != c.lean {
			t.Errorf("got  %q, %v\nwant %q", got, err, c.lean)
		}
	}
	if got, err := lists[0].run(lists[0].whole, false); err != nil || got != lists[0].whole {
		t.Errorf("a protobuf list with no room came out as %q, %v", got, err)
	}
}

func TestACutAnswerNeverLooksWholeAfterADrop(t *testing.T) {
	lists, others := dropCases(t)
	for _, c := range lists {
		for length := range len(strings.TrimSuffix(strings.TrimSuffix(c.whole, "\n"), protobufTail)) {
			got, err := c.run(c.whole[:length], true)
			if err != nil {
				continue
			}
			// Protobuf may end between two fields of the envelope, and is then passed on as cut as it came.
			if c.encoding == JSON || got != c.whole[:length] {
				t.Errorf("%q came out as %q", c.whole[:length], got)
			}
		}
	}
	for _, c := range others {
		for length := range len(c.whole) - 1 {
			if got, _ := c.run(c.whole[:length], true); got != "" {
				t.Errorf("%q came out as %q", c.whole[:length], got)
			}
		}
	}
}

func TestConsumersShareTheOneCopyOfALargeObjectWithoutManagedFields(t *testing.T) {
	_, event := largeEvent(t, nil)
	if first, second := event.Object.WithoutManagedFields(), event.Object.WithoutManagedFields(); first != second {
		t.Error("each has a copy")
	}
}
