package wire

import "slices"

// Annotated returns a JSON object with an annotation set. In a Table's row it is set on the row's object, if any.
func (o *Object) Annotated(key, value string) *Object {
	path := []string{"metadata"}
	if o.typ.Shape == Table {
		path = []string{"object", "metadata"}
	}
	meta := member(o.body, path...)
	annotations := withMember(member(meta, "annotations"), key, appendQuoted(nil, value))
	return o.withBody(replaceMember(o.body, withMember(meta, "annotations", annotations), path...))
}

// withMember copies an object with a member in last place, and no other of that key. Anything else counts as empty.
func withMember(object []byte, key string, value []byte) []byte {
	out := slices.Grow([]byte("{"), len(object)+len(key)+len(value)+len(`,"":}`))
	for otherKey, other := range members(object) {
		if text(otherKey) != key {
			out = append(append(append(append(out, otherKey...), ':'), other...), ',')
		}
	}
	return append(append(append(appendQuoted(out, key), ':'), value...), '}')
}

// JSONDocument reads the answer to a GET of one object. A Table is to be read as a List instead, which its Type shows.
func JSONDocument(document []byte) (*Object, error) {
	document, err := compactJSON(nil, document)
	if err != nil {
		return nil, err
	}
	d := Decoder{Encoding: JSON}
	return d.jsonObject(d.typeFor(text(member(document, "apiVersion")), text(member(document, "kind"))), document)
}
