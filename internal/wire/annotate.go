package wire

import "slices"

// Annotated returns a JSON object with an annotation set. In a Table's row it is set on the row's object, if any.
func (o *Object) Annotated(key, value string) *Object {
	return o.withMetadata(func(meta []byte) []byte { return annotated(meta, key, value) })
}

// Qualifier tells the objects of one cluster from those of another that have the same names.
type Qualifier struct {
	// Suffix is added to an object's namespace or, if it has none, to its name.
	Suffix            string
	Annotation, Value string
}

// Qualified returns a JSON object, or a Table's row, with its suffix and its annotation. A large one is copied once
// for all who keep the result alive at the same time, so it must always be given an equal Qualifier.
func (o *Object) Qualified(q *Qualifier) *Object {
	return o.shareCopy(&o.qualified, func() *Object {
		namespace, name, field, value := o.Namespace+q.Suffix, o.Name, "namespace", o.Namespace+q.Suffix
		key := namespace + "/" + name
		if o.Namespace == "" {
			key = o.Name + q.Suffix
			namespace, name, field, value = "", key, "name", key
		}
		qualified := o.withMetadata(func(meta []byte) []byte {
			return annotated(replaceMember(meta, appendQuoted(nil, value), field), q.Annotation, q.Value)
		})
		qualified.Key, qualified.Namespace, qualified.Name = key, namespace, name
		return qualified
	})
}

func (o *Object) withMetadata(edit func(meta []byte) []byte) *Object {
	path := []string{"metadata"}
	if o.typ.Shape == Table {
		path = []string{"object", "metadata"}
	}
	return o.withBody(replaceMember(o.body, edit(member(o.body, path...)), path...))
}

func annotated(meta []byte, key, value string) []byte {
	return withMember(meta, "annotations", withMember(member(meta, "annotations"), key, appendQuoted(nil, value)))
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
	document, err := compactJSON(slices.Clone(document))
	if err != nil {
		return nil, err
	}
	d := Decoder{Encoding: JSON}
	return d.jsonObject(d.typeFor(text(member(document, "apiVersion")), text(member(document, "kind"))), document)
}
