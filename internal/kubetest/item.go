package kubetest

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Item is an object of the model. Its colour is both its one label and its spec.nodeName.
type Item struct {
	// Key is NAMESPACE/NAME.
	Key, UID, Colour string
	Version          uint64
}

// ItemOf reads an item back.
func ItemOf(o *wire.Object) Item { return Item{o.Key, o.UID, o.Labels.Get("colour"), o.Version} }

// Selection is what a list or watch asks for. An empty part matches any.
type Selection struct{ Namespace, Name, Colour string }

// Matches is false for the zero item, which stands for none.
func (s Selection) Matches(it Item) bool {
	namespace, name, _ := strings.Cut(it.Key, "/")
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return it.Key != "" && is(s.Namespace, namespace) && is(s.Name, name) && is(s.Colour, it.Colour)
}

// encoder writes the model's answers in one encoding.
type encoder wire.Encoding

const (
	jsonType   = `"kind":"Pod","apiVersion":"v1",`
	statusGone = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`
)

func field[T string | []byte](number protowire.Number, value T) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte(value))
}

func envelope(kind string, raw []byte) []byte {
	return slices.Concat([]byte("k8s\x00"), field(1, slices.Concat(field(1, "v1"), field(2, kind))), field(2, raw))
}

func (e encoder) item(it Item, head string) []byte {
	namespace, name, _ := strings.Cut(it.Key, "/")
	version := strconv.FormatUint(it.Version, 10)
	if e == encoder(wire.JSON) {
		return fmt.Appendf(nil, `{%s"metadata":{"name":%q,"namespace":%q,"uid":%q,"resourceVersion":%q,`+
			`"labels":{"colour":%q}},"spec":{"nodeName":%[6]q}}`, head, name, namespace, it.UID, version, it.Colour)
	}
	label := slices.Concat(field(1, "colour"), field(2, it.Colour))
	meta := slices.Concat(field(1, name), field(3, namespace), field(5, it.UID), field(6, version), field(11, label))
	return slices.Concat(field(1, meta), field(2, field(10, it.Colour)))
}

func (e encoder) list(version uint64, next string, items []Item) []byte {
	if e == encoder(wire.JSON) {
		var encoded []string
		for _, it := range items {
			encoded = append(encoded, string(e.item(it, "")))
		}
		return fmt.Appendf(nil, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"%d","continue":%q},`+
			`"items":[%s]}`, version, next, strings.Join(encoded, ","))
	}
	raw := field(1, slices.Concat(field(2, strconv.FormatUint(version, 10)), field(3, next)))
	for _, it := range items {
		raw = append(raw, field(2, e.item(it, ""))...)
	}
	return envelope("PodList", raw)
}

func (e encoder) event(eventType watch.EventType, it Item) []byte {
	return e.frame(eventType, "Pod", e.item(it, jsonType))
}

func (e encoder) gone() []byte {
	if e == encoder(wire.JSON) {
		return e.frame(watch.Error, "Status", []byte(statusGone))
	}
	code := protowire.AppendVarint(protowire.AppendTag(nil, 6, protowire.VarintType), 410)
	return e.frame(watch.Error, "Status", slices.Concat(field(2, "Failure"), field(4, "Expired"), code))
}

func (e encoder) frame(eventType watch.EventType, kind string, object []byte) []byte {
	if e == encoder(wire.JSON) {
		return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", eventType, object)
	}
	frame := slices.Concat(field(1, string(eventType)), field(2, field(1, envelope(kind, object))))
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}
