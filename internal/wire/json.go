package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// jsonHead is how a built-in object begins in a watch event. As a list item it begins with the brace alone.
func jsonHead(apiVersion, kind string) []byte {
	head := appendQuoted([]byte(`{"kind":`), kind)
	head = appendQuoted(append(head, `,"apiVersion":`...), apiVersion)
	return append(head, ',')
}

func jsonMetadata(object []byte) metadata {
	var m metadata
	for key, value := range members(member(object, "metadata")) {
		switch string(key) {
		case `"name"`:
			m.name = text(value)
		case `"namespace"`:
			m.namespace = text(value)
		case `"uid"`:
			m.uid = text(value)
		case `"resourceVersion"`:
			m.resourceVersion = text(value)
		case `"annotations"`:
			m.logicalCluster = text(member(value, logicalClusterAnnotation))
		case `"labels"`:
			for labelKey, labelValue := range members(value) {
				m.labels = append(m.labels, Label{text(labelKey), text(labelValue)})
			}
		}
	}
	return m
}

// jsonObject copies an object out of a list or an event, in one form for both.
func (d *Decoder) jsonObject(t *Type, item []byte) (*Object, error) {
	if len(item) <= len("{}") || item[0] != '{' {
		return nil, fmt.Errorf("%w: an item is not an object", ErrMalformed)
	}
	if t.Shape == Table {
		return d.object(t, jsonMetadata(member(item, "object")), bytes.Clone(item)), nil
	}
	if rest, ok := bytes.CutPrefix(item, t.head); ok {
		return d.object(t, jsonMetadata(item), slices.Concat([]byte("{"), rest)), nil
	}
	o := d.object(t, jsonMetadata(item), bytes.Clone(item))
	o.typed = member(item, "kind") != nil
	return o, nil
}

func (d *Decoder) jsonEvent(frame []byte) (Event, error) {
	frame, err := compactJSON(frame)
	if err != nil {
		return Event{}, err
	}
	event := Event{Type: watch.EventType(text(member(frame, "type")))}
	object := member(frame, "object")
	if event.Type == watch.Error {
		event.Status = &metav1.Status{}
		if json.Unmarshal(object, event.Status) != nil {
			return event, fmt.Errorf("%w: an ERROR event holds no Status", ErrMalformed)
		}
		return event, nil
	}
	t := d.typeFor(text(member(object, "apiVersion")), text(member(object, "kind")))
	if t.Shape == Table {
		event.Object, err = d.tableRow(t, object)
	} else {
		event.Object, err = d.jsonObject(t, object)
	}
	return event, err
}

// tableRow reads the Table in an event. Only a watch's first has the columns.
func (d *Decoder) tableRow(t *Type, table []byte) (*Object, error) {
	if columns := member(table, "columnDefinitions"); len(columns) > len("null") && !bytes.Equal(columns, t.columns) {
		t = newType(JSON, t.APIVersion, t.Kind)
		t.columns = bytes.Clone(columns)
		d.last = t
	}
	rows := slices.Collect(elements(member(table, "rows")))
	switch len(rows) {
	case 0:
		return d.object(t, jsonMetadata(table), nil), nil
	case 1:
		return d.jsonObject(t, rows[0])
	default:
		return nil, fmt.Errorf("%w: an event's Table has %d rows", ErrMalformed, len(rows))
	}
}

func restampJSON(body []byte, resourceVersion string, path ...string) []byte {
	return replaceMember(body, appendQuoted(nil, resourceVersion), path...)
}

// replaceMember copies an object with another value at a path, if it has one there.
func replaceMember(body, value []byte, path ...string) []byte {
	old := member(body, path...)
	if old == nil {
		return body
	}
	at := cap(body) - cap(old)
	return slices.Concat(body[:at], value, body[at+len(old):])
}

func jsonBookmark(resourceVersion string, endsInitialEvents bool) []byte {
	body := appendQuoted([]byte(`{"metadata":{"resourceVersion":`), resourceVersion)
	if endsInitialEvents {
		body = append(body, `,"annotations":{"`+metav1.InitialEventsAnnotationKey+`":"true"}`...)
	}
	return append(body, "}}"...)
}

// blankRow is the row of a Table's bookmark: an empty cell for each column, and the metadata.
func blankRow(t *Type, object []byte) []byte {
	cells := strings.Repeat(",null", len(slices.Collect(elements(t.columns))))
	row := []byte(`{"cells":[` + strings.TrimPrefix(cells, ",") + `],"object":`)
	return slices.Concat(row, jsonHead(t.APIVersion, string(Metadata)), object[1:], []byte("}"))
}

// An object is written in three parts, so that a large body need not be copied: what these functions
// append to dst, the body that they return, and a tail.

func startTypedJSON(dst []byte, o *Object) (start, body []byte) {
	if o.typed {
		return dst, o.body
	}
	return append(dst, o.typ.head...), o.body[1:]
}

func startJSONEvent(dst []byte, event Event, withColumns bool) (start, body []byte, tail string) {
	o := event.Object
	dst = append(dst, `{"type":"`...)
	dst = append(dst, event.Type...)
	dst = append(dst, `","object":`...)
	if o.typ.Shape != Table {
		start, body = startTypedJSON(dst, o)
		return start, body, "}\n"
	}
	dst = append(append(dst, o.typ.head...), `"metadata":{"resourceVersion":`...)
	dst = append(appendQuoted(dst, o.ResourceVersion), `},"columnDefinitions":`...)
	if withColumns && o.typ.columns != nil {
		dst = append(dst, o.typ.columns...)
	} else {
		dst = append(dst, "null"...)
	}
	return append(dst, `,"rows":[`...), o.body, "]}}\n"
}

// jsonEnvelope returns what stands before and after the items of a list.
func jsonEnvelope(l *List) (before, after []byte) {
	t := l.Type
	if t.Shape == Table {
		return tableEnvelope(l)
	}
	if t.unstructured {
		before = append(appendQuoted([]byte(`{"apiVersion":`), t.APIVersion), `,"items":[`...)
		after = appendQuoted([]byte(`],"kind":`), t.listKind)
		after = appendQuoted(append(after, `,"metadata":{"continue":`...), l.Continue)
		after = appendQuoted(append(appendRemaining(after, l), `,"resourceVersion":`...), l.ResourceVersion)
		return before, append(after, "}}\n"...)
	}
	before = appendQuoted(append(t.headFor(t.listKind), `"metadata":{"resourceVersion":`...), l.ResourceVersion)
	if l.Continue != "" {
		before = appendQuoted(append(before, `,"continue":`...), l.Continue)
	}
	before = append(appendRemaining(before, l), `},"items":`...)
	if t.Shape == Metadata && len(l.Items) == 0 {
		return before, []byte("null}\n")
	}
	return append(before, '['), []byte("]}\n")
}

func appendRemaining(dst []byte, l *List) []byte {
	if l.Remaining == 0 {
		return dst
	}
	return strconv.AppendInt(append(dst, `,"remainingItemCount":`...), l.Remaining, 10)
}
