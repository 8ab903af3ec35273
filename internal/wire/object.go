package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"sync/atomic"
	"unsafe"
	"weak"
)

// ErrMalformed is the cause of every error about bytes that can't be read.
var ErrMalformed = errors.New("malformed answer")

// Type is what the objects of one list or watch have in common. It never changes.
type Type struct {
	Format
	APIVersion, Kind string

	// head is the type information that an object gets on its way into an event.
	head []byte
	// columns are a Table's column definitions.
	columns []byte

	listKind string
	// unstructured lists, those of custom resources, have their members in alphabetical order.
	unstructured bool
	// typedItems is set when the items of a list carry their own type information.
	typedItems bool
}

func newType(encoding Encoding, apiVersion, kind string) *Type {
	t := &Type{Format: Format{encoding, shapeOf(apiVersion, kind)}, APIVersion: apiVersion, Kind: kind}
	t.head = t.headFor(kind)
	return t
}

func (t *Type) headFor(kind string) []byte {
	if t.Encoding == Protobuf {
		return protobufHead(t.APIVersion, kind)
	}
	return jsonHead(t.APIVersion, kind)
}

// KindIsGuess reports whether Kind was derived from the list's kind, which a CRD may choose freely.
func (t *Type) KindIsGuess() bool { return t.unstructured && !t.typedItems }

// WithKind returns the same type under its true kind.
func (t *Type) WithKind(kind string) *Type {
	named := *t
	named.Kind, named.head = kind, t.headFor(kind)
	return &named
}

// HasLists reports whether it is known how a list of the type is written. Events alone don't show that.
func (t *Type) HasLists() bool { return t.listKind != "" || t.Shape == Table }

// AsBuiltIn returns the type of an event, with the lists that a built-in kind has.
func (t *Type) AsBuiltIn() *Type {
	listed := *t
	listed.listKind, listed.typedItems = t.Kind+"List", t.Shape == Metadata
	return &listed
}

// Equal reports whether a consumer that began with one type can go on with the other.
func (t *Type) Equal(other *Type) bool {
	return bytes.Equal(t.head, other.head) && bytes.Equal(t.columns, other.columns)
}

// Object is the server's bytes for one object, and the metadata read from them. It never changes.
type Object struct {
	// Key sorts as the server's storage does: [logical cluster/][namespace/]name.
	Key             string
	Namespace, Name string
	UID             string
	ResourceVersion string
	// Version is ResourceVersion as a number, or zero if it is none.
	Version uint64
	Labels  Labels

	typ    *Type
	serial serial
	// body is a list item, or a Table's row.
	body []byte
	// typed is set when body holds type information that could not be taken off its front.
	typed  bool
	fields fieldValues
	// message is set once a large object has been sent over a WebSocket.
	message atomic.Pointer[weak.Pointer[wholeEvent]]
	// lean is set once a large object has been sent without its managedFields.
	lean atomic.Pointer[weak.Pointer[Object]]
}

// ParseVersion reads a resourceVersion as a number. It returns zero for one that is not written as etcd's are.
func ParseVersion(resourceVersion string) uint64 {
	version, err := strconv.ParseUint(resourceVersion, 10, 63)
	if err != nil || resourceVersion[0] == '0' {
		return 0
	}
	return version
}

// FormatVersion is the reverse of ParseVersion.
func FormatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

// Size is about what the object costs in memory.
func (o *Object) Size() int64 {
	size := int(unsafe.Sizeof(*o)) + cap(o.body) + len(o.Key) + len(o.UID) + len(o.ResourceVersion)
	for _, label := range o.Labels {
		size += int(unsafe.Sizeof(label)) + len(label.Key) + len(label.Value)
	}
	return int64(size)
}

// Len is about what the object takes in a list or an event.
func (o *Object) Len() int { return len(o.body) }

// Decode unmarshals an object that came as JSON. Its kind and apiVersion may be missing.
func (o *Object) Decode(into any) error { return json.Unmarshal(o.body, into) }

// SameContent reports whether two objects have the same bytes. A Table's cells
// change with the clock, so rows with a version are told apart by that alone.
func (o *Object) SameContent(other *Object) bool {
	if o.typ.Shape == Table && o.ResourceVersion != "" {
		return o.UID == other.UID && o.ResourceVersion == other.ResourceVersion
	}
	return bytes.Equal(o.body, other.body)
}

// Restamped returns the object with another resourceVersion.
func (o *Object) Restamped(version uint64) *Object {
	stamped := o.withBody(nil)
	stamped.Version, stamped.ResourceVersion, stamped.serial = version, FormatVersion(version), newSerial()
	switch {
	case o.typ.Encoding == Protobuf:
		stamped.body = restampProtobuf(o.body, stamped.ResourceVersion)
	case o.typ.Shape == Table:
		stamped.body = restampJSON(o.body, stamped.ResourceVersion, "object", "metadata", "resourceVersion")
	default:
		stamped.body = restampJSON(o.body, stamped.ResourceVersion, "metadata", "resourceVersion")
	}
	return stamped
}

// withBody copies all but the body, its serial, and what has been read from it.
func (o *Object) withBody(body []byte) *Object {
	return &Object{
		Key: o.Key, Namespace: o.Namespace, Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion,
		Version: o.Version, Labels: o.Labels, typ: o.typ, body: body, typed: o.typed,
	}
}

// Label is one of an object's labels.
type Label struct{ Key, Value string }

// Labels is what a label selector matches. A slice costs a fraction of a map.
type Labels []Label

// Lookup returns a label's value, and whether it is there.
func (ls *Labels) Lookup(key string) (string, bool) {
	for _, label := range *ls {
		if label.Key == key {
			return label.Value, true
		}
	}
	return "", false
}

// Has reports whether a label is there.
func (ls *Labels) Has(key string) bool {
	_, ok := ls.Lookup(key)
	return ok
}

// Get returns a label's value.
func (ls *Labels) Get(key string) string {
	value, _ := ls.Lookup(key)
	return value
}

const logicalClusterAnnotation = "kcp.io/cluster"

// metadata is what both encodings' parsers find.
type metadata struct {
	logicalCluster, namespace, name, uid, resourceVersion string
	labels                                                Labels
}

// Decoder reads the lists or the events of one collection.
type Decoder struct {
	Encoding Encoding
	// Wildcard is set for a collection that spans kcp's logical clusters, where names repeat.
	// Elsewhere the annotation that names the cluster is anybody's to set, and is no part of a key.
	Wildcard bool
	// Charge, which may be nil, is told of the memory that a reader takes for large objects.
	Charge func(delta int64)

	last *Type
}

// typeFor lets the objects of a collection share one Type.
func (d *Decoder) typeFor(apiVersion, kind string) *Type {
	if d.last == nil || d.last.APIVersion != apiVersion || d.last.Kind != kind {
		d.last = newType(d.Encoding, apiVersion, kind)
	}
	return d.last
}

func (d *Decoder) object(t *Type, m metadata, body []byte) *Object {
	key := m.name
	if m.namespace != "" {
		key = m.namespace + "/" + key
	}
	scoped := len(key)
	if d.Wildcard {
		key = m.logicalCluster + "/" + key
	}
	return &Object{
		Key:             key,
		Namespace:       key[len(key)-scoped:][:len(m.namespace)],
		Name:            key[len(key)-len(m.name):],
		UID:             m.uid,
		ResourceVersion: m.resourceVersion,
		Version:         ParseVersion(m.resourceVersion),
		Labels:          m.labels,
		typ:             t,
		serial:          newSerial(),
		body:            body,
	}
}
